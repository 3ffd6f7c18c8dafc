//! Input that is too large is refused from its header, and damaged input never crashes a reader.

use std::io::Write;

use super::*;

#[test]
fn what_is_past_a_limit_is_refused() {
    let desk = Desk::empty();
    let mut bomb = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let packed = zip::write::SimpleFileOptions::default().compression_level(Some(3));
    bomb.start_file("y.npy", packed).and_then(|()| Ok(bomb.write_all(&npy("|u1", "300,", [0; 300]))?)).unwrap();
    bomb.start_file("x.npy", packed).and_then(|()| Ok(bomb.write_all(&npy("|u1", "300, 1024, 1024", []))?)).unwrap();
    (0..300).for_each(|_| bomb.write_all(&vec![0; 1 << 20]).unwrap());

    desk.write("pixels/y.npy", fixture("labels.npy"));
    desk.write("rows/y.npy", fixture("labels.npy"));
    desk.write("huge/y.npy", fixture("labels.npy"));
    let cases = [
        ("bomb.npz", bomb.finish().unwrap().into_inner(), "200 times"),
        ("pixels/x.npy", npy("|u1", "1, 20000, 20000", []), "pixels"),
        ("rows/x.npy", npy("|u1", "900000000, 1, 1", []), "the limit is 20000000"),
        ("huge/x.npy", npy("<f8", "4000000000, 4000000000", []), "64 GiB"),
        ("wide.csv", format!("label{}\n", ",".repeat(1_000_000)).into_bytes(), "65536 columns"),
        ("nested.toml", format!("seed = {}", "[".repeat(100_000)).into_bytes(), "TOML"),
        ("long.toml", vec![b'#'; 17 << 20], "limit"),
        (&format!("deep/{}a.png", "a/".repeat(20)), fixture("upright.png"), "16 folders deep"),
    ];
    for (name, content, cause) in cases {
        desk.write(name, content);
        let source = name.split('/').next().unwrap();
        desk.refuses(&format!("inspect {source}"), &[source, cause]);
    }
}

/// `FEDKEN_FUZZ` sets the attempts for each format, for a longer search than a test run's.
#[test]
fn randomly_damaged_files_are_read_or_refused() {
    const TOKENS: [&[u8]; 12] =
        [b"\"", b",", b";", b"\n", b"\r", b"\0", b"-", b"1e99", b".", b"\xff\xff\xff\x7f", "é−".as_bytes(), b"["];
    let attempts = std::env::var("FEDKEN_FUZZ").map_or(150, |count| count.parse().unwrap());
    let (desk, random, runtime) = (Desk::empty(), &mut Random::new(1), fedken::Runtime::default().with_threads(1));
    desk.write("idx/train-labels-idx1-ubyte", [0, 0, 8, 1, 0, 0, 0, 4, 0, 1, 0, 1]);
    desk.write("npy/y.npy", fixture("labels.npy"));
    desk.write("vectors/y.npy", fixture("labels.npy"));
    desk.write("jpeg/b/0.png", fixture("upright.png"));
    desk.write("png/b/0.png", fixture("upright.png"));
    let files = [
        ("npz/a.npz", fixture("floats.npz")),
        ("npy/x.npy", fixture("images.npy")),
        ("vectors/x.npy", npy("<f4", "4, 2", (0..8_u8).flat_map(|value| f32::from(value).to_le_bytes()))),
        ("mat/train_32x32.mat", fixture("svhn.mat")),
        ("idx/train-images-idx3-ubyte", [&[0, 0, 8, 3, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0, 0, 2][..], &[7; 16]].concat()),
        ("cifar/test_batch.bin", [[0; 3073], [1; 3073]].concat()),
        ("csv/plant.csv", fixture("plant.csv")),
        ("parquet/plant.parquet", fixture("plant.parquet")),
        ("jpeg/a/0.jpg", fixture("turned.jpg")),
        ("png/a/0.png", fixture("upright.png")),
        (
            "settings.toml",
            b"seed = 1\n[data]\npath = 'csv'\nignore_columns = ['size']\n[training]\nrounds = 2\n".to_vec(),
        ),
    ];
    for (name, whole) in files {
        let mut refused = 0;
        for _ in 0..attempts {
            let mut bytes = whole.clone();
            for _ in 0..=random.below(3) {
                let at = random.below(bytes.len().max(1)).min(bytes.len());
                let (end, token) = ((at + random.below(5)).min(bytes.len()), TOKENS[random.below(TOKENS.len())]);
                match random.below(8) {
                    0 => bytes.truncate(at),
                    1 | 2 => drop(bytes.splice(at..end, token.iter().copied())),
                    3 => bytes[at..].iter_mut().zip(token).for_each(|(byte, new)| *byte = *new),
                    _ => bytes[at..].iter_mut().take(1).for_each(|byte| *byte = random.below(256) as u8),
                }
            }
            desk.write(name, &bytes);
            let inspected = fedken::Config::open(desk.path(name.split('/').next().unwrap())).and_then(|mut config| {
                fedken::inspect(config.set("partition.clients", "2").set("data.image_size", "4"), &runtime)
            });
            if let Err(error) = inspected {
                assert_eq!(error.kind(), fedken::ErrorKind::Input, "{name}: {error}");
                refused += 1;
            }
        }
        assert!(refused > 0, "{name}");
        desk.write(name, whole);
    }
}
