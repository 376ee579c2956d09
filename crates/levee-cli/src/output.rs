//! All that reaches the terminal. Text from requests, Redis and the arguments is escaped here.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use tabwriter::TabWriter;
use tower_levee_core::Survey;

/// What a command has to say.
pub struct Report {
    json: String,
    /// Escaped lines, whose cells are joined by tabs.
    text: String,
    /// Warnings and errors, for standard error.
    pub notes: Vec<String>,
    pub is_failure: bool,
}

impl Report {
    pub fn new(json: impl Serialize) -> Self {
        let json = serde_json::to_string(&json).expect("a report is plain data");
        Self { json, text: String::new(), notes: Vec::new(), is_failure: false }
    }

    /// A report that warns of the members which have not answered.
    pub fn of_survey(survey: &Survey<impl Serialize>) -> Self {
        let mut report = Self::new(survey);
        report.warn_of_silence(&survey.silent);
        report
    }

    pub fn warn_of_silence(&mut self, members: &[String]) {
        members.iter().for_each(|id| self.warn(format!("member {id} did not answer")));
    }

    /// Adds a line. Its cells are aligned with those of the lines next to it.
    pub fn row(&mut self, cells: &[&dyn Display]) {
        let cells = Vec::from_iter(cells.iter().map(|cell| escape(&cell.to_string())));
        self.text += &(cells.join("\t") + "\n");
    }

    pub fn line(&mut self, line: impl Display) {
        self.row(&[&line]);
    }

    /// Leaves an empty line after what is there already.
    pub fn section(&mut self) {
        if !self.text.is_empty() {
            self.line("");
        }
    }

    pub fn warn(&mut self, message: impl Display) {
        self.notes.push(format!("warning: {message}"));
    }

    pub fn fail(&mut self, message: impl Display) {
        self.notes.push(format!("error: {message}"));
        self.is_failure = true;
    }

    /// A reader that has gone away, as `head` does, changes nothing about how the command went.
    pub fn print(&self, as_json: bool) {
        let _ = if as_json { self.print_json() } else { self.print_text() };
        for note in &self.notes {
            let _ = writeln!(io::stderr(), "{}", escape(note));
        }
    }

    fn print_text(&self) -> io::Result<()> {
        let mut columns = TabWriter::new(io::stdout()).minwidth(0);
        columns.write_all(self.text.as_bytes())?;
        columns.flush()
    }

    /// JSON must escape only the first 32 control characters, but may escape any.
    fn print_json(&self) -> io::Result<()> {
        let as_json = |character: char| match is_printable(character) {
            true => character.to_string(),
            false => {
                let units = character.encode_utf16(&mut [0; 2]).to_vec();
                units.iter().map(|unit| format!("\\u{unit:04x}")).collect()
            }
        };
        writeln!(io::stdout(), "{}", String::from_iter(self.json.chars().map(as_json)))
    }
}

/// False for control characters, and for those that reorder, hide or pile onto other text.
fn is_printable(character: char) -> bool {
    matches!(character, '"' | '\'' | '\\') || character.escape_debug().len() == 1
}

fn escape(text: &str) -> String {
    let escape =
        |it: char| if is_printable(it) { it.into() } else { it.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

/// In whole seconds, such as `9m 12s`.
pub fn seconds(time: Duration) -> impl Display {
    humantime::format_duration(Duration::from_secs(time.as_secs()))
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn listed(names: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(names.into_iter().map(|name| name.to_string())).join(", ")
}

pub fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}
