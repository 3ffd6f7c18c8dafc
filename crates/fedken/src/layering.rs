//! Folders import downward only.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::files;

/// From the bottom up. `docs/architecture.md` lists them in this order.
const LAYERS: [&str; 22] = [
    "support",
    "config",
    "data",
    "engine",
    "protocol",
    "privacy",
    "model",
    "algorithm",
    "unknown",
    "runtime",
    "encoder",
    "settings",
    "predictor",
    "onnx",
    "client",
    "evaluation",
    "federation",
    "store",
    "simulation",
    "report",
    "run",
    "compare",
];
const TOP: &str = "deployment";

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = files::entries(folder).unwrap().into_iter().filter(|path| !files::name(path).starts_with("tests"));
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn folders_import_downward_only() {
    let (root, word) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Regex::new(r"\w+").unwrap());
    let words = |text: &str| word.find_iter(text).map(|word| word.as_str().to_owned()).collect::<Vec<_>>();
    let layers: Vec<&str> = LAYERS.into_iter().chain([TOP]).collect();
    let folders = files::entries(&root).unwrap().into_iter().filter(|path| path.is_dir());
    assert_eq!(folders.count(), layers.len());

    // A name that the crate's root or `method` passes on counts as its own folder's.
    let (mut homes, exports) = (BTreeMap::new(), files::read_text(&root.join("lib.rs")).unwrap());
    for found in Regex::new(r"pub use (?:crate::)?(\w+)::(?:\w+::)*([^;]+);").unwrap().captures_iter(&exports) {
        homes.extend(words(&found[2]).into_iter().map(|name| (name, found[1].to_owned())));
    }
    homes.extend(layers.iter().map(|&layer| (layer.to_owned(), layer.to_owned())));

    let (import, mut imports) = (Regex::new(r"crate::(?:method::)?(\w+|\{[^}]*\})").unwrap(), 0);
    for (height, layer) in layers.iter().enumerate() {
        for path in sources(&root.join(layer)).into_iter().filter(|path| files::extension(path) == "rs") {
            let text = files::read_text(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = code.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n");
            for name in import.captures_iter(&code).flat_map(|found| words(&found[1])).filter(|name| name != "testing")
            {
                assert!(
                    layers[..=height].contains(&homes[&name].as_str()),
                    "{} imports `{name}` from above",
                    path.display()
                );
                imports += 1;
            }
        }
    }
    assert!(imports > 500);
}
