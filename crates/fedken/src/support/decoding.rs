//! From a file's bytes to text, a piece at a time.

use std::io::{BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

use crate::{Error, Result};

/// Decodes the named encoding, or else UTF-8. A byte-order mark overrides both.
pub struct TextReader<'a> {
    bytes: BufReader<Box<dyn Read + 'a>>,
    decoder: Decoder,
    most_bytes: u64,
    read: u64,
    line: usize,
    /// Advice that ends the message about undecodable bytes.
    remedy: &'static str,
}

impl<'a> TextReader<'a> {
    pub fn new(bytes: impl Read + 'a, encoding: Option<&str>, most_bytes: u64, remedy: &'static str) -> Self {
        let encoding = encoding.and_then(|name| Encoding::for_label(name.as_bytes())).unwrap_or(encoding_rs::UTF_8);
        let bytes = BufReader::with_capacity(1 << 16, Box::new(bytes) as Box<dyn Read>);
        Self { bytes, decoder: encoding.new_decoder(), most_bytes, read: 0, line: 1, remedy }
    }

    /// Appends to `text` until it has at least `length` bytes, and returns whether the file has ended.
    pub fn fill(&mut self, text: &mut String, length: usize) -> Result<bool> {
        while text.len() < length {
            let bytes = self.bytes.fill_buf().map_err(|error| Error::input(format!("it is damaged ({error})")))?;
            let (is_last, before) = (bytes.is_empty(), text.len());
            // The decoder touches all of a string's spare capacity, so it gets a small buffer of its own.
            let mut piece = String::with_capacity(3 * bytes.len() + 16);
            let (outcome, used) = self.decoder.decode_to_string_without_replacement(bytes, &mut piece, is_last);
            text.push_str(&piece);
            self.bytes.consume(used);
            self.read += used as u64;
            self.line += text[before..].bytes().filter(|&byte| byte == b'\n').count();
            if let DecoderResult::Malformed(..) = outcome {
                let encoding = self.decoder.encoding().name();
                refuse!("line {} is not {encoding}; save the file as UTF-8{}", self.line, self.remedy);
            }
            if self.read > self.most_bytes {
                refuse!("its text is over the limit of {} bytes for such a file", self.most_bytes);
            }
            if is_last {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
