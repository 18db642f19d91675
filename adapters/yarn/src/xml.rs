//! XML as a small tree, of bounded depth and with no entity expanded.

use roxmltree::{Document, Error, Node, ParsingOptions};

use crate::{ImportError, Result, Setting, unclosed};

/// The deepest nesting of elements. The deepest tree of queues needs nine.
const MAX_DEPTH: usize = 32;
const NO_ENTITIES: &str = "entities are not expanded; write the text in their place";

pub struct Element {
    pub name: String,
    pub line: usize,
    pub children: Vec<Element>,
    attributes: Vec<(String, String)>,
    text: String,
}

impl Element {
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        let found = self
            .attributes
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.trim())
    }

    /// The text as it stands. In an access list, a leading space has a meaning.
    pub fn raw_text(&self) -> &str {
        &self.text
    }

    /// The element's text as a setting called `name`.
    pub fn setting(&self, name: impl Into<String>) -> Setting {
        Setting {
            name: name.into(),
            value: self.text.trim().to_owned(),
            line: self.line,
        }
    }

    pub fn error(&self, message: impl Into<String>) -> ImportError {
        ImportError {
            line: self.line,
            message: message.into(),
        }
    }
}

/// The top element of a document.
pub fn parse(text: &str) -> Result<Element> {
    let last_line = 1 + text.trim_end().matches('\n').count();
    let text = without_remarks(text);
    if let Some((before, _)) = text.split_once("<!ENTITY") {
        let (line, message) = (1 + before.matches('\n').count(), NO_ENTITIES.into());
        return Err(ImportError { line, message });
    }
    let text = mended(text);
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(end, _)| end).collect();
    let line_at = |offset| 1 + line_ends.partition_point(|&end| end < offset);
    let fault = |line, message: &str| ImportError {
        line,
        message: message.into(),
    };
    let document = read(&text).map_err(|error| {
        let line = error.pos().row as usize;
        let is_cut = matches!(
            error,
            Error::UnclosedRootNode | Error::UnexpectedEndOfStream
        );
        if let Some(earlier) = unclosed::find(&text, if is_cut { last_line } else { line }) {
            return earlier;
        }
        match error {
            Error::UnknownEntityReference(..) => fault(line, NO_ENTITIES),
            Error::NoRootNode => fault(
                1,
                "there is no XML here; give a capacity-scheduler.xml or a fair-scheduler.xml",
            ),
            _ if is_cut => fault(
                last_line,
                "an element is never closed; the file may be cut short",
            ),
            Error::UnknownToken(_) => fault(
                line,
                "there is a second top element here, or a stray `<!`; import one file at a time",
            ),
            _ => fault(line, &format!("this is not well-formed XML: {error}")),
        }
    })?;
    element(document.root_element(), 1, &line_at)
}

fn read(text: &str) -> std::result::Result<Document<'_>, Error> {
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    Document::parse_with_options(text, options)
}

/// Mends two faults that change no meaning: a prefix that is not declared, as when `<xi:include>` was
/// pasted in, and an attribute that is given twice, of which the first counts.
fn mended(mut text: String) -> String {
    const MOST_MENDS: usize = 32;
    for _ in 0..MOST_MENDS {
        let (at, insert) = match read(&text).err() {
            Some(Error::UnknownNamespace(prefix, _)) => {
                let is_tag = |&(at, _): &(usize, &str)| !text[at + 1..].starts_with(['?', '!']);
                let top = text.match_indices('<').find(is_tag).map_or(0, |(at, _)| at);
                let name = text[top..].find([' ', '\t', '\n', '/', '>']).unwrap_or(0);
                (top + name, format!(" xmlns:{prefix}='{prefix}'"))
            }
            Some(Error::DuplicatedAttribute(_, place)) => {
                let lines = text.split_inclusive('\n').take(place.row as usize - 1);
                let line: usize = lines.map(str::len).sum();
                let before = text[line..].chars().take(place.col as usize - 1);
                (line + before.map(char::len_utf8).sum::<usize>(), "_".into())
            }
            _ => break,
        };
        text.insert_str(at, &insert);
    }
    text
}

fn element(node: Node<'_, '_>, depth: usize, line_at: &impl Fn(usize) -> usize) -> Result<Element> {
    // The name is taken from the file, so that a note about <xi:include> has its prefix.
    let tag = &node.document().input_text()[node.range()][1..];
    let name = tag.split([' ', '\t', '\n', '/', '>']).next();
    let attributes = node.attributes().filter(|it| it.namespace().is_none());
    let texts = node.children().filter(Node::is_text);
    let mut made = Element {
        name: name.unwrap_or_default().into(),
        line: line_at(node.range().start),
        children: Vec::new(),
        attributes: attributes
            .map(|it| (it.name().into(), it.value().into()))
            .collect(),
        text: texts.filter_map(|text| text.text()).collect(),
    };
    if depth > MAX_DEPTH {
        return Err(made.error(format!(
            "elements are nested deeper than the limit of {MAX_DEPTH}"
        )));
    }
    for child in node.children().filter(Node::is_element) {
        made.children.push(element(child, depth + 1, line_at)?);
    }
    Ok(made)
}

/// Empties the comments, and drops the XML declaration and any text before or after the markup.
/// Every line keeps its number. Files that were pasted or edited by hand break XML's rules in these
/// places, as with `--` in a comment or a blank line above the declaration, and mean the same.
fn without_remarks(text: &str) -> String {
    let line_ends = |text: &str| text.matches('\n').collect::<String>();
    let (before, markup) = text.split_at(text.find('<').unwrap_or(text.len()));
    let mut rest = &markup[..markup.rfind('>').map_or(markup.len(), |end| end + 1)];
    let mut kept = line_ends(before);
    while let Some((head, tail)) = rest.split_once("<!--")
        && let Some((comment, tail)) = tail.split_once("-->")
    {
        kept += &format!("{head}<!--{}-->", line_ends(comment));
        rest = tail;
    }
    (kept + rest).replace("<?xml", "<?ignored")
}
