//! A site's record of what it sent.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::wire::unpack;
use crate::engine::archive;
use crate::protocol::{DeclaredStep, Message};
use crate::support::files;
use crate::{Error, Result};

/// Adds a reply to `sent/log.jsonl`, and keeps its tensors as the latest of their kind. It is called before the reply
/// leaves. Only a failure has no declaration.
pub fn record(folder: &Path, task: &str, declared: Option<&DeclaredStep>, reply: &[u8]) -> Result<()> {
    let (header, frame): (Value, _) = unpack(reply)?;
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut line = json!({ "time": time, "task": task, "bytes": reply.len(), "reply": header });
    files::create_folder(&folder.join("sent"))?;
    if let Some((frame, declared)) = frame.zip(declared) {
        let (fields, tensors, doubles) = archive::decode_with_doubles(frame)?;
        let message = Message { fields, tensors, doubles };
        line["shared"] =
            declared.sends.iter().filter(|part| message.holds(part)).map(|part| json!(part.shared)).collect();
        let shapes = message.tensors.iter().map(|(name, matrix)| (name.clone(), json!(matrix.shape())));
        let shapes: Value =
            shapes.chain(message.doubles.iter().map(|(name, matrix)| (name.clone(), json!(matrix.shape())))).collect();
        if task == "train" || shapes != json!({}) {
            line["tensors"] = shapes;
            files::write(&folder.join("sent").join(format!("{task}.safetensors")), frame)?;
        }
        line["reply"] = message.fields.into();
    }
    let log = folder.join("sent").join("log.jsonl");
    let file = File::options().create(true).append(true).open(&log);
    file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
        .map_err(|error| Error::io("write", &log, &error))
}
