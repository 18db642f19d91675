//! The patterns that name a job's files.

use crate::job_id::JobId;

/// The most digits that a number is padded to.
const WIDEST: usize = 10;

/// Fills in `pattern` for the task `id` of the job `name`. Gives `None` if it has a mark that is not known.
pub fn file_name(pattern: &str, id: JobId, name: &str) -> Option<String> {
    let mut marks = Vec::new();
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('%') {
        let (width, after) = after.split_at(after.find(|it: char| !it.is_ascii_digit())?);
        let (mark, after) = after.split_at_checked(1)?;
        marks.push((text, width.parse().unwrap_or(0).min(WIDEST), mark));
        rest = after;
    }
    // Without `%a`, it is `%j` that keeps the logs of an array's tasks apart.
    let job = match marks.iter().any(|it| it.2 == "a") {
        true => JobId::whole(id.job),
        false => id,
    };
    let mut filled = String::new();
    for (text, width, mark) in marks {
        filled += text;
        filled += &match mark {
            "%" => "%".into(),
            "n" => name.replace('/', "_"),
            "j" => job.to_string(),
            "a" => format!("{:0width$}", id.index()),
            "A" => format!("{:0width$}", id.job),
            "J" => format!("{:0width$}", id.serial()),
            _ => return None,
        };
    }
    Some(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_is_filled_in_once() {
        let fill = |pattern| file_name(pattern, "j17_3".parse().unwrap(), "a/%j");
        assert_eq!(fill("%j.log").unwrap(), "j17_3.log");
        assert_eq!(fill("%n-%j-%3a%%a").unwrap(), "a_%j-j17-003%a");
        assert_eq!(fill("%A %J").unwrap(), "17 170000000003");
        assert_eq!(["%", "%3", "%x", "%é"].map(fill), [const { None }; 4]);
    }
}
