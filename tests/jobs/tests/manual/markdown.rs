//! The code blocks of a page.

use std::path::Path;

pub struct Block {
    pub language: String,
    pub text: String,
}

impl Block {
    /// Its shell commands, each on one line.
    pub fn commands(&self) -> Vec<String> {
        let text = self.text.replace("\\\n", " ");
        let lines = text
            .lines()
            .filter_map(|line| match self.language.as_str() {
                "sh" | "bash" => Some(line),
                _ => line.strip_prefix("$ "),
            });
        lines.map(str::to_owned).collect()
    }
}

pub fn blocks(page: &Path) -> Vec<Block> {
    let text = std::fs::read_to_string(page).unwrap_or_else(|_| panic!("no {}", page.display()));
    let fenced = text.split("\n```").skip(1).step_by(2);
    fenced
        .map(|block| {
            let (language, text) = block.split_once('\n').unwrap_or((block, ""));
            Block {
                language: language.into(),
                text: format!("{text}\n"),
            }
        })
        .collect()
}
