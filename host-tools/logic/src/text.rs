//! Text from users, made safe to show to other users.

use aliquot_client::{Code, Error};

/// The longest key, label or user name of a lease.
const LABEL_BYTES: usize = 256;
/// What is kept of a job's command line.
const COMMAND_BYTES: usize = 1024;

/// Spells out whatever would move the cursor, change colours or reorder the text around it.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            plain.extend(character.escape_default());
        } else {
            plain.push(character);
        }
    }
    plain
}

/// A request's `field`, made plain. One that is too long is refused, since a cut key would collide.
pub fn label(field: &str, text: Option<&str>) -> Result<Option<String>, Error> {
    match text.map(plain) {
        Some(text) if text.len() > LABEL_BYTES => {
            let length = text.len();
            let message = format!("the {field} has {length} bytes, and the limit is {LABEL_BYTES}");
            Err(Error::new(Code::Invalid, message))
        }
        text => Ok(text),
    }
}

/// As much of a command line as is worth showing.
pub fn command(words: &[String]) -> Vec<String> {
    let mut room = COMMAND_BYTES;
    let mut kept = Vec::new();
    for word in words {
        let mut word = plain(word);
        if word.len() >= room {
            word.truncate(word.floor_char_boundary(room));
            kept.push(word + "…");
            break;
        }
        room -= word.len() + 1;
        kept.push(word);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_direction_characters_are_spelled_out() {
        assert_eq!(
            plain("é\x1b[2J\n\u{9b}\u{202e}"),
            "é\\u{1b}[2J\\n\\u{9b}\\u{202e}"
        );
    }

    #[test]
    fn a_long_command_is_cut_between_characters() {
        let kept = command(&["sh".into(), "é".repeat(5000), "never".into()]);
        assert_eq!(kept, ["sh".to_owned(), "é".repeat(510) + "…"]);
        assert_eq!(
            command(&vec![String::new(); 100_000]).len(),
            COMMAND_BYTES + 1
        );
    }
}
