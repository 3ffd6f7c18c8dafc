//! BERT, DistilBERT and RoBERTa, with what sentence-transformers keeps beside them.

use serde_json::Value;

use super::{BlockNames, heads};
use crate::text::{Pooling, TOKENIZER, TextDesign};
use crate::weights::Weights;
use crate::{Design, Files, Parts, Result, SUPPORTED, json};

const MODULES: &str = "modules.json";
const POOLING: &str = "1_Pooling/config.json";
const SENTENCES: &str = "sentence_bert_config.json";
const TOKENS: &str = "tokenizer_config.json";
pub const FILES: [&str; 5] = [TOKENIZER, MODULES, POOLING, SENTENCES, TOKENS];

const WORDS: &str = "embeddings.word_embeddings.weight";
const POSITIONS: &str = "embeddings.position_embeddings.weight";
const TYPES: &str = "embeddings.token_type_embeddings.weight";

const BERT: BlockNames = BlockNames {
    block: "encoder.layer",
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    qkv: &["attention.self.query", "attention.self.key", "attention.self.value"],
    mix: "attention.output.dense",
    up: "intermediate.dense",
    down: "output.dense",
    scales: None,
};

const DISTILBERT: BlockNames = BlockNames {
    block: "transformer.layer",
    norms: ["sa_layer_norm", "output_layer_norm"],
    qkv: &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    mix: "attention.out_lin",
    up: "ffn.lin1",
    down: "ffn.lin2",
    scales: None,
};

pub fn read(bytes: &[u8], config: &Value, files: &Files) -> Result<Parts> {
    let Some(tokenizer) = files.get(TOKENIZER) else {
        refuse!("it has no {TOKENIZER}; write one with AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)");
    };
    if config["position_embedding_type"].as_str().is_some_and(|kind| kind != "absolute") || config["is_decoder"] == true
    {
        refuse!("it is a decoder, or its positions are not absolute. {SUPPORTED}");
    }
    let (kind, mut weights) = (config["model_type"].as_str().unwrap_or_default(), Weights::open(bytes, WORDS)?);
    let names = if kind == "distilbert" { DISTILBERT } else { BERT };
    let stack = names.read(&mut weights, heads(config), config["layer_norm_eps"].as_f64().unwrap_or(1e-12))?;
    let ([vocabulary, _], [places, _], width) = (weights.shape(WORDS)?, weights.shape(POSITIONS)?, stack.width);

    // RoBERTa counts positions from after its padding token.
    let first = if kind.ends_with("roberta") {
        config["pad_token_id"].as_u64().unwrap_or(1).saturating_add(1) as usize
    } else {
        0
    };
    let sentences = json(files, SENTENCES)?;
    let limit = sentences["max_seq_length"].as_u64().or(json(files, TOKENS)?["model_max_length"].as_u64());
    let most_tokens = places.saturating_sub(first).min(limit.map_or(usize::MAX, |limit| limit as usize));
    if most_tokens < 3 {
        refuse!("its files leave room for {most_tokens} tokens");
    }
    let mut positions = weights.take(POSITIONS, [places, width])?[first * width..][..most_tokens * width].to_vec();
    if weights.has(TYPES) {
        let types = weights.take(TYPES, [weights.shape::<2>(TYPES)?[0], width])?;
        positions.iter_mut().zip(types[..width].iter().cycle()).for_each(|(position, of_type)| *position += of_type);
    }
    let words = weights.take(WORDS, [vocabulary, width])?;
    weights.tensors.insert("words".into(), ([vocabulary, width], words));
    weights.tensors.insert("positions".into(), ([most_tokens, width], positions));
    weights.norm("norm", "embeddings.LayerNorm", width)?;

    let (pooling, unit_length) = pooling(files)?;
    let lower_case = sentences["do_lower_case"] == true;
    Ok(Parts {
        design: Design::Text(TextDesign { stack, vocabulary, most_tokens, lower_case, pooling, unit_length }),
        tensors: weights.finish(|name| name.starts_with("embeddings.") || name.starts_with(names.block))?,
        files: [(TOKENIZER.to_owned(), tokenizer.clone())].into(),
    })
}

/// The pooling, and whether its result is scaled to unit length. The default is the mean, as in sentence-transformers.
fn pooling(files: &Files) -> Result<(Pooling, bool)> {
    let (modules, given) = (json(files, MODULES)?, json(files, POOLING)?);
    let kinds = modules.as_array().into_iter().flatten().map(|module| module["type"].as_str().unwrap_or_default());
    let unit_length = match kinds.filter_map(|kind| kind.rsplit('.').next()).collect::<Vec<_>>()[..] {
        [] if given.is_null() => return Ok((Pooling::Mean, false)),
        [] | ["Transformer", "Pooling"] => false,
        ["Transformer", "Pooling", "Normalize"] => true,
        _ => refuse!(
            "its {MODULES} lists more than a transformer, pooling and normalizing, which are all that fedken runs"
        ),
    };
    let flags = given.as_object().into_iter().flatten().filter(|(_, is_on)| **is_on == true);
    let modes = flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).chain(given["pooling_mode"].as_str());
    let pooling = match modes.collect::<Vec<_>>()[..] {
        ["cls_token" | "cls"] => Pooling::First,
        ["mean_tokens" | "mean"] => Pooling::Mean,
        ["max_tokens" | "max"] => Pooling::Max,
        _ => refuse!("its {POOLING} must be there, and choose just one of the first token, the mean and the maximum"),
    };
    Ok((pooling, unit_length))
}
