//! A site's record of what it sent.

use std::path::Path;

use serde_json::{Value, json};

use super::wire::unpack;
use crate::Result;
use crate::protocol::{DeclaredStep, Message};
use crate::support::files;

/// Adds a reply to `sent/log.jsonl`, and keeps its tensors as the latest of their kind. It is called before the reply
/// leaves. Only a failure has no declaration.
pub fn record(folder: &Path, task: &str, declared: Option<&DeclaredStep>, reply: &[u8]) -> Result<()> {
    let (header, frame): (Value, _) = unpack(reply)?;
    let mut line = json!({ "time": super::now(), "task": task, "bytes": reply.len(), "reply": header });
    files::create_folder(&folder.join("sent"))?;
    if let Some((frame, declared)) = frame.zip(declared) {
        let message = Message::decode(frame)?;
        line["shared"] =
            declared.sends.iter().filter(|part| message.holds(part)).map(|part| json!(part.shared)).collect();
        let shapes = message.tensors.iter().map(|(name, matrix)| (name.clone(), json!(matrix.shape())));
        let shapes: Value =
            shapes.chain(message.doubles.iter().map(|(name, matrix)| (name.clone(), json!(matrix.shape())))).collect();
        if declared.is_protected() {
            (line["masked"], line["noise"], line["words"]) =
                (declared.masked.into(), json!(declared.noise), message.words.len().into());
        }
        if task == "train" || shapes != json!({}) || declared.is_protected() {
            line["tensors"] = shapes;
            files::write(&folder.join("sent").join(format!("{task}.safetensors")), frame)?;
        }
        line["reply"] = message.fields.into();
    }
    files::append(&folder.join("sent").join("log.jsonl"), &line.to_string())
}
