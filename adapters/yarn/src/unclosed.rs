//! Finds where malformed XML went wrong. A parser says where it gave up, which for anything that
//! is left open can be the end of the file.

use aliquot_config::text::{line_at, quoted};

use crate::ImportError;

const BRACKETS: [(&str, &str, &str); 3] = [
    ("<!--", "-->", "comment"),
    ("<![CDATA[", "]]>", "CDATA section"),
    ("<?", "?>", "declaration"),
];

#[derive(Clone, Copy)]
struct Tag<'a> {
    name: &'a str,
    at: usize,
}

/// The first thing that is opened and not closed, among the markup that starts by `last_line`.
pub fn find(text: &str, last_line: usize) -> Option<ImportError> {
    let end: usize = text
        .split_inclusive('\n')
        .take(last_line)
        .map(str::len)
        .sum();
    let fault = |at, why: String| {
        Some(ImportError {
            line: line_at(text, at),
            message: format!("this is not well-formed XML: {why}"),
        })
    };
    let (mut open, mut closed_too_soon) = (Vec::<Tag<'_>>::new(), None::<Tag<'_>>);
    let mut next = 0;
    while let Some(at) = text.get(next..end)?.find('<').map(|it| next + it) {
        let rest = &text[at..];
        if let Some((start, stop, what)) = BRACKETS.iter().find(|it| rest.starts_with(it.0)) {
            match rest[start.len()..].find(stop) {
                Some(length) => next = at + start.len() + length,
                None => return fault(at, format!("this {what} never ends; add {stop}")),
            }
            continue;
        }
        if rest.starts_with("<!") {
            next = at + 1;
            continue;
        }
        let inside = match inside_of_tag(&rest[1..]) {
            Ok(inside) => inside,
            Err(why) => return fault(at, why.into()),
        };
        next = at + 1 + inside.len();
        let name = inside.trim_start_matches('/').split_whitespace().next()?;
        let tag = Tag { name, at };
        if !inside.starts_with('/') {
            open.extend((!inside.ends_with('/')).then_some(tag));
            continue;
        }
        let last = open.pop()?;
        if last.name == name {
            // An element that is left open takes the end of the one around it, if they are alike.
            let is_outdented = indent(text, at).zip(indent(text, last.at));
            if closed_too_soon.is_none() && is_outdented.is_some_and(|(end, start)| end < start) {
                closed_too_soon = Some(last);
            }
        } else if open.iter().any(|it| it.name == name) {
            let inner = closed_too_soon.filter(|it| it.name == last.name && it.at > last.at);
            let end = quoted(&format!("</{}>", last.name));
            return fault(
                inner.unwrap_or(last).at,
                format!("this element is never closed; add {end}"),
            );
        } else {
            let (end, start) = (quoted(&format!("</{name}>")), quoted(last.name));
            let line = line_at(text, last.at);
            return fault(
                at,
                format!("{end} does not close {start} of line {line}; mend or remove it"),
            );
        }
    }
    None
}

/// What a tag has before its `>`.
fn inside_of_tag(text: &str) -> Result<&str, &'static str> {
    let mut quote = None;
    for (at, letter) in text.char_indices().take_while(|it| it.1 != '<') {
        match (letter, quote) {
            ('>', None) => return Ok(&text[..at]),
            ('"' | '\'', None) => quote = Some(letter),
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
    }
    Err(match quote {
        Some(_) => "a quote in this tag is never closed; close it, or write &lt; for a < inside it",
        None => "this tag never ends; add >, or write &lt; for a < in text",
    })
}

/// How far in the markup at `at` is, if it starts its line.
fn indent(text: &str, at: usize) -> Option<usize> {
    let before = text[..at].trim_end_matches([' ', '\t']);
    before.ends_with('\n').then_some(at - before.len())
}
