//! Making text safe, and making it fit.

use ratatui::text::{Line, Span};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Spells out the characters that would move the cursor, or reorder the rest of the line.
pub(crate) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            plain.extend(character.escape_default());
        } else {
            plain.push(character);
        }
    }
    plain
}

/// Splits after as many characters as fit in `width` columns.
fn split_at_width(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let too_wide = text.char_indices().find(|&(_, character)| {
        // This selector widens the character before it into an emoji.
        used += if character == '\u{FE0F}' {
            1
        } else {
            character.width().unwrap_or(0)
        };
        used > width
    });
    text.split_at(too_wide.map_or(text.len(), |(index, _)| index))
}

/// Cuts the end off, if need be, and shows that it did.
pub(crate) fn clip(line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let Some(mut room) = width.checked_sub(1) else {
        return Line::default();
    };
    let mut spans = Vec::new();
    for span in line.spans {
        let (kept, rest) = split_at_width(&span.content, room);
        room = room.saturating_sub(kept.width());
        spans.push(Span::styled(kept.to_owned(), span.style));
        if !rest.is_empty() {
            spans.push(Span::styled("…", span.style));
            break;
        }
    }
    Line::from(spans)
}

/// Cuts the middle out, if need be. Ids of devices differ at the start or at the very end.
pub(crate) fn clip_id(line: Line<'static>, width: usize) -> Line<'static> {
    const KEPT: usize = 2;
    let text = line.to_string();
    let tail = text
        .char_indices()
        .nth_back(KEPT - 1)
        .map_or("", |(index, _)| &text[index..]);
    if line.width() <= width || width <= tail.width() {
        return clip(line, width);
    }
    let mut clipped = clip(line, width - tail.width());
    clipped.push_span(tail.to_owned());
    clipped
}

/// Breaks text into lines of at most `width` columns, between words where it can.
pub(crate) fn wrap(text: &str, width: usize) -> Vec<String> {
    let text = plain(text);
    let (mut lines, mut rest) = (Vec::new(), text.as_str());
    while !rest.is_empty() {
        let (fits, over) = split_at_width(rest, width.max(2));
        let between_words = over.is_empty() || over.starts_with(' ');
        let space = fits.rfind(' ').filter(|&index| index > 0 && !between_words);
        let (line, tail) = rest.split_at(space.unwrap_or(fits.len()));
        lines.push(line.trim_end().to_owned());
        rest = tail.trim_start_matches(' ');
    }
    lines
}

/// Wraps text beside a label, with the later lines indented under the first.
pub(crate) fn hanging(label: Span<'static>, text: &Span<'_>, width: usize) -> Vec<Line<'static>> {
    let indent = label.width();
    let mut lead = Some(label);
    let lines = wrap(&text.content, width.saturating_sub(indent))
        .into_iter()
        .map(|line| {
            let lead = lead.take().unwrap_or_else(|| Span::raw(" ".repeat(indent)));
            clip(
                Line::from(vec![lead, Span::styled(line, text.style)]),
                width,
            )
        });
    lines.collect()
}

/// A command line as it could be typed into a shell.
pub(crate) fn command_line(words: &[String]) -> String {
    let needs_quotes = |c: char| !c.is_alphanumeric() && !"-_./=:,+@%".contains(c);
    let quoted = words.iter().map(
        |word| match word.is_empty() || word.contains(needs_quotes) {
            true => format!("'{}'", word.replace('\'', r"'\''")),
            false => word.clone(),
        },
    );
    quoted.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_words_whole_unless_one_is_too_long() {
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap("a 0123456789", 6), ["a", "012345", "6789"]);
        assert_eq!(wrap("日本語", 3), ["日", "本", "語"]);
    }

    #[test]
    fn clipping_counts_columns() {
        let clipped = |width| clip(Line::from(vec!["ab".into(), "日本".into()]), width).to_string();
        assert_eq!(
            [6, 5, 4, 1, 0].map(clipped),
            ["ab日本", "ab日…", "ab…", "…", ""]
        );
    }

    #[test]
    fn ids_that_differ_at_the_end_stay_apart() {
        let clipped = |id: &'static str| clip_id(id.into(), 9).to_string();
        assert_eq!(
            ["rack-a-gpu-07", "rack-a-gpu-12", "gpu0"].map(clipped),
            ["rack-a…07", "rack-a…12", "gpu0"]
        );
    }

    #[test]
    fn arguments_are_quoted_as_a_shell_would_need() {
        let words = ["sh", "-c", "echo it's", ""].map(String::from);
        assert_eq!(command_line(&words), r"sh -c 'echo it'\''s' ''");
    }
}
