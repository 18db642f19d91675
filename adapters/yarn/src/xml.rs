//! XML as a small tree, of bounded depth and with no entity expanded.

use std::fmt::Display;

use aliquot_config::text::quoted;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::{ImportError, Result, Setting};

/// The deepest nesting of elements. The deepest tree of queues needs nine.
const MAX_DEPTH: usize = 32;
const NO_ENTITIES: &str = "entities are not expanded; write the text in their place";

#[derive(Default)]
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
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    // The first entry stands for the document itself.
    let mut open = vec![Element::default()];
    let (mut line, mut counted) = (1, 0);
    loop {
        let position = (reader.buffer_position() as usize).clamp(counted, text.len());
        line += text.as_bytes()[counted..position]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        counted = position;
        match reader
            .read_event()
            .map_err(malformed)
            .and_then(|event| take(event, line, &mut open))
        {
            Ok(true) => {}
            Ok(false) => break,
            Err(message) => return Err(ImportError { line, message }),
        }
    }
    let last = open.pop().unwrap_or_default();
    if !open.is_empty() {
        return Err(last.error(format!(
            "the element {} is never closed; the file may be cut short",
            quoted(&last.name)
        )));
    }
    let mut tops = last.children.into_iter();
    match (tops.next(), tops.next()) {
        (Some(top), None) => Ok(top),
        (_, Some(second)) => {
            Err(second.error("there is a second top element; import one file at a time"))
        }
        (None, _) => Err(ImportError {
            line: 1,
            message: "there is no XML here; give a capacity-scheduler.xml or a fair-scheduler.xml"
                .into(),
        }),
    }
}

/// Adds one event to the open elements, and says whether there are more.
fn take(
    event: Event<'_>,
    line: usize,
    open: &mut Vec<Element>,
) -> std::result::Result<bool, String> {
    let text = match event {
        Event::Start(_) if open.len() > MAX_DEPTH => {
            return Err(format!(
                "elements are nested deeper than the limit of {MAX_DEPTH}"
            ));
        }
        Event::Start(start) => {
            open.push(element(&start, line)?);
            return Ok(true);
        }
        Event::End(_) => {
            let closed = open.pop();
            open.last_mut()
                .ok_or("there is an end tag too many")?
                .children
                .extend(closed);
            return Ok(true);
        }
        Event::Text(text) => str::to_owned(&text),
        Event::CData(text) => str::to_owned(&text),
        Event::GeneralRef(reference) => character(&reference)?,
        Event::DocType(text) if text.contains("<!ENTITY") => {
            return Err(NO_ENTITIES.into());
        }
        Event::Eof => return Ok(false),
        _ => return Ok(true),
    };
    if let Some(element) = open.last_mut() {
        element.text += &text;
    }
    Ok(true)
}

fn element(start: &BytesStart<'_>, line: usize) -> std::result::Result<Element, String> {
    let mut attributes = Vec::new();
    // The reader's own check for repeated attributes takes quadratic time.
    for attribute in start.attributes().with_checks(false) {
        let attribute = attribute.map_err(malformed)?;
        let value = attribute
            .normalized_value(XmlVersion::Implicit1_0)
            .map_err(|_| NO_ENTITIES)?;
        attributes.push((attribute.key.as_ref().to_owned(), value.into_owned()));
    }
    Ok(Element {
        name: start.name().as_ref().to_owned(),
        line,
        attributes,
        ..Element::default()
    })
}

/// Resolves `&amp;`, `&#38;` and their like, which stand for one character.
fn character(reference: &BytesRef<'_>) -> std::result::Result<String, String> {
    match reference.resolve_char_ref().map_err(malformed)? {
        Some(character) => Ok(character.into()),
        None => Ok(resolve_xml_entity(reference).ok_or(NO_ENTITIES)?.into()),
    }
}

fn malformed(error: impl Display) -> String {
    format!("this is not well-formed XML: {error}")
}
