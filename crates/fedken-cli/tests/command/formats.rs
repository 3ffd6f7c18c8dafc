//! Every way of storing the same images gives the same weights.

use image::DynamicImage;
use serde_json::json;

use super::*;

fn hash(desk: &Desk, source: &str, more: &str) -> Value {
    desk.train(source, &format!("{NO_MINIMUM} {more}"))["weights_sha256"].clone()
}

#[test]
fn stray_files_color_modes_and_wrong_extensions_change_nothing() {
    let desk = Desk::new();
    let clean = hash(&desk, "sites", "");
    for name in [
        ".DS_Store",
        "east/Thumbs.db",
        "east/bars/._0.png",
        "east/bars/notes.txt",
        "__MACOSX/a/b.png",
        "south/.cache/a.png",
    ] {
        desk.write(&format!("sites/{name}"), "BM is how this note begins");
    }
    desk.place("sites/north/empty/nothing");
    type Convert = fn(DynamicImage) -> DynamicImage;
    let forms: [(Convert, &str, &str); 6] = [
        (|image| image.into_luma8().into(), "png", "PNG"),
        (|image| image.into_rgba8().into(), "png", "jpg"),
        (|image| image.into_luma_alpha16().into(), "png", "data"),
        (|image| image, "bmp", "bmp"),
        (|image| image.into_rgb16().into(), "tiff", "tif"),
        (|image| image, "webp", "webp"),
    ];
    for (index, (convert, format, extension)) in forms.into_iter().enumerate() {
        let old = desk.path(&format!("sites/east/dots/{index}.png"));
        let image = convert(image::open(&old).unwrap());
        std::fs::remove_file(&old).unwrap();
        image
            .save_with_format(old.with_extension(extension), image::ImageFormat::from_extension(format).unwrap())
            .unwrap();
    }
    desk.rename("sites/north/dots", "sites/north/Dots ");
    let summary = desk.train("sites", "");
    assert!(has_note(&summary, &["`Dots ` was read as `dots`"]) && has_note(&summary, &["ignored 1 file"]));
    assert_eq!(summary["weights_sha256"], clean);
}

#[test]
fn layouts_are_told_apart() {
    let desk = Desk::new();
    let names = |source: &str| -> Vec<Value> {
        items(&desk.json(&format!("inspect {source}"))["clients"])
            .iter()
            .map(|c| json!([c["name"], c["test"]]))
            .collect()
    };
    assert_eq!(
        names("sites/east --set partition.kind=iid --set partition.clients=2"),
        [json!(["0", 12]), json!(["1", 12])]
    );
    assert_eq!(desk.json("inspect sites --set data.layout=classes")["classes"], json!(["east", "north", "south"]));
    desk.rename("sites/east", "parts/a/train");
    desk.rename("sites/north", "parts/a/Test");
    desk.rename("sites/south", "parts/b");
    assert_eq!(names("parts"), [json!(["a", 120]), json!(["b", 24])]);
    desk.rename("parts/a/train", "wrapped/all/a/images");
    desk.rename("parts/b", "wrapped/all/b/images");
    assert_eq!(names("wrapped"), [json!(["a", 24]), json!(["b", 24])]);
}

#[test]
fn a_bad_image_stops_the_run_or_is_skipped_and_counted() {
    let desk = Desk::new();
    let (png, jpeg) = (fixture("upright.png"), fixture("turned.jpg"));
    let mut huge = Vec::new();
    RgbImage::new(1, 1).write_to(&mut std::io::Cursor::new(&mut huge), image::ImageFormat::Bmp).unwrap();
    huge[18..26].copy_from_slice(&[60_000_u32.to_le_bytes(); 2].concat());
    let dicom = [&[0; 128][..], b"DICM"].concat();
    for (bytes, reason) in [
        (&png[..60], "cut short"),
        (&jpeg[..jpeg.len() - 9], "cut short"),
        (&huge, "60000 × 60000"),
        (&dicom, "DICOM, and damaged"),
        (&[], "not a JPEG"),
    ] {
        desk.write("sites/east/bars/0.png", bytes);
        desk.refuses("inspect sites", &["bars/0.png", reason, "data.on_bad_file"]);
        assert_eq!(items(&desk.json("inspect sites --set data.on_bad_file=skip")["skipped"]).len(), 1);
    }
    assert_eq!(items(&desk.train("sites", "--set data.on_bad_file=skip")["skipped"]).len(), 1);
}

#[test]
fn camera_jpegs_are_read_upright_and_in_color() {
    let desk = Desk::empty();
    for name in ["cmyk.jpg", "turned.jpg", "upright.png"] {
        desk.write(&format!("photos/only/{name}/{name}"), fixture(name));
    }
    desk.train("photos", &format!("--set data.image_size=16 {NO_MINIMUM}"));
    let images = desk.dumped("run0", "images");
    let expected = [[40, 40, 200].repeat(128), [200, 40, 40].repeat(128)].concat().repeat(3);
    assert!(
        images.len() == expected.len() && images.iter().zip(expected).all(|(found, wanted)| found.abs_diff(wanted) < 4)
    );
}

/// Trains on four images, of the classes 0, 1, 0, 1, in the order that they were read.
fn hash_of_four(desk: &Desk, source: &str, side: u32) -> Value {
    let whole = "--set partition.kind=iid --set partition.clients=1 --set data.test=0 --set data.validation=0 --set data.calibration=0";
    hash(desk, source, &format!("{whole} --set data.image_size={side}"))
}

/// The pixel of `scripts/make_fixtures.py`.
fn pixel(image: usize, row: usize, column: usize, channel: usize) -> u8 {
    (40 * image + 16 * row + 4 * column + channel) as u8
}

/// The hash for four images written as plain NHWC arrays.
fn expected(desk: &Desk, side: usize, pixel: fn(usize, usize, usize, usize) -> u8) -> Value {
    let values =
        (0..4 * side * side * 3).map(|at| pixel(at / 3 / side / side, at / 3 / side % side, at / 3 % side, at % 3));
    desk.write("plain/x.npy", npy("|u1", &format!("4, {side}, {side}, 3"), values));
    desk.write("plain/y.npy", npy("|u1", "4,", [0, 1, 0, 1]));
    hash_of_four(desk, "plain", side as u32)
}

#[test]
fn arrays_as_numpy_and_scipy_write_them() {
    let desk = Desk::empty();
    let wanted = expected(&desk, 4, pixel);
    let files = ["plain.npz", "floats.npz", "fortran.npz", "named.npz"].map(|name| (name, name));
    let others = [
        ("images.npy", "loose/x_train.npy"),
        ("labels.npy", "loose/y_train.npy"),
        ("svhn.mat", "svhn/train_32x32.mat"),
    ];
    files.iter().chain(&others).for_each(|(name, place)| desk.write(place, fixture(name)));
    for source in ["plain.npz", "floats.npz", "fortran.npz", "named.npz", "loose", "svhn"] {
        assert_eq!(hash_of_four(&desk, source, 4), wanted, "{source}");
    }
    assert_ne!(expected(&desk, 4, |image, row, column, channel| pixel(image, column, row, channel)), wanted);
    let answers = desk.json("predict run0/models/0.safetensors loose/x_train.npy");
    assert_eq!(answers["predictions"][3]["input"], "loose/x_train.npy[3]");

    ["clinics/b.npz", "clinics/a.npz"].iter().for_each(|place| desk.write(place, fixture("plain.npz")));
    assert_eq!(desk.json("inspect clinics")["clients"][1]["name"], "b");
    for (name, word) in [("standardized.npz", "0 to 255"), ("one-hot.npz", "argmax"), ("pickled.npz", "astype")] {
        desk.write(name, fixture(name));
        desk.refuses(&format!("inspect {name}"), &[name, word]);
    }
}

#[test]
fn cifar_stl10_and_idx_as_their_authors_describe_them() {
    let desk = Desk::empty();
    let planes = |image, side: usize, by_column: bool| {
        let place =
            move |at: usize| if by_column { (at % side, at / side % side) } else { (at / side % side, at % side) };
        (0..3 * side * side).map(move |at| pixel(image, place(at).0, place(at).1, at / side / side))
    };
    let rows = |coarse: &[u8]| {
        (0..4)
            .flat_map(|image| [coarse, &[image as u8 % 2]].concat().into_iter().chain(planes(image, 32, false)))
            .collect::<Vec<_>>()
    };
    desk.write("cifar10/cifar-10-batches-bin/data_batch_1.bin", rows(&[]));
    desk.write("cifar100/train.bin", rows(&[19]));
    let wanted = expected(&desk, 32, pixel);
    assert_eq!([hash_of_four(&desk, "cifar10", 32), hash_of_four(&desk, "cifar100", 32)], [wanted.clone(), wanted]);
    desk.write("cifar100/fine_label_names.txt", "apple\r\nbear\r\n\r\n");
    assert_eq!(
        desk.json("inspect cifar100 --set partition.kind=pachinko --set partition.clients=2")["classes"],
        json!(["apple", "bear"])
    );

    desk.write("stl/train_X.bin", (0..4).flat_map(|image| planes(image, 96, true)).collect::<Vec<_>>());
    desk.write("stl/train_y.bin", [1, 2, 1, 2]);
    assert_eq!(hash_of_four(&desk, "stl", 96), expected(&desk, 96, pixel));

    let gray = (0..4).flat_map(|image| planes(image, 4, false).take(16));
    desk.write(
        "idx/train-images-idx3-ubyte",
        [0, 0, 8, 3, 0, 0, 0, 4, 0, 0, 0, 4, 0, 0, 0, 4].into_iter().chain(gray).collect::<Vec<_>>(),
    );
    desk.write("idx/train-labels-idx1-ubyte", [0, 0, 8, 1, 0, 0, 0, 4, 0, 1, 0, 1]);
    assert_eq!(hash_of_four(&desk, "idx", 4), expected(&desk, 4, |image, row, column, _| pixel(image, row, column, 0)));
}

#[test]
fn a_folder_is_a_part_only_among_other_parts() {
    let desk = Desk::new();
    desk.rename("sites/south", "sites/test");
    desk.rename("sites/east/bars", "sites/east/train");
    desk.rename("sites/east/ramp", "sites/east/caf\u{e9}");
    desk.rename("sites/test/ramp", "sites/test/cafe\u{301}");
    desk.rename("blank", "sites/west/train");
    let found = desk.json("inspect sites");
    assert_eq!(found["clients"][3]["classes"], json!(["train"]));
    assert!(
        found["clients"][2]["name"] == "test" && items(&found["classes"]).len() == 5 && found["classes"][4] == "train"
    );

    desk.rename("sites/north", "one/a/seg_train");
    desk.rename("sites/test", "one/a/seg_test");
    std::fs::copy(desk.path("one/a/seg_train/dots/0.png"), desk.path("one/a/seg_test/dots/0.png")).unwrap();
    let found = desk.json("inspect one --set data.validation=0 --set data.calibration=0");
    assert!(
        found["clients"][0]["test"] == 120 && has_note(&found, &["the test data has 1 image that training has too"])
    );
    desk.rename("sites/east", "one/a/extra");
    desk.refuses("inspect one", &["extra", "beside"]);
}

#[test]
fn every_container_and_depth_gives_the_same_pixels() {
    let desk = Desk::empty();
    let gray = image::GrayImage::from_fn(8, 8, |x, y| image::Luma([(36 * x + y / 2) as u8]));
    let deep = |white: u32| {
        let value = |x, y| image::Luma([(u32::from(gray.get_pixel(x, y).0[0]) * white).div_ceil(255) as u16]);
        image::DynamicImage::from(image::ImageBuffer::from_fn(8, 8, value))
    };
    let color = image::DynamicImage::from(gray.clone()).into_rgb8();
    for extension in ["png", "webp", "bmp", "tiff"] {
        color.save(desk.place(&format!("images/color/a.{extension}"))).unwrap();
    }
    for white in [255, 4095, 65_535] {
        ["png", "tiff"]
            .iter()
            .for_each(|extension| deep(white).save(desk.place(&format!("images/deep/{white}.{extension}"))).unwrap());
    }
    for kind in ["palette", "gray-alpha", "float", "integer", "ycbcr"] {
        desk.write(&format!("images/rare/{kind}.tif"), fixture(&format!("{kind}.tif")));
    }
    assert!(has_note(&desk.train("images", "--set partition.clients=1"), &["8, 12, 16 bits", "data.bit_depth"]));
    assert_eq!(desk.dumped("run0", "images"), color.repeat(15));

    desk.write("images/deep/scan", [&[0; 128][..], b"DICM"].concat());
    desk.refuses("inspect images", &["scan", "DICOM", "damaged"]);
}

#[test]
fn images_on_disk_give_the_weights_of_images_in_memory() {
    let desk = Desk::new();
    let in_memory = hash(&desk, "sites", "");
    assert!(!desk.path("cache").exists());
    assert_eq!(hash(&desk, "sites", "--set data.memory=0"), in_memory);
    assert_eq!(std::fs::read_dir(desk.path("cache")).unwrap().count(), 0);
}
