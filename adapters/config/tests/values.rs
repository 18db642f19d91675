//! Sizes, durations, cores, names and encodings, as people write them.

use std::time::Duration;

use aliquot_config::text::{TextError, decode};
use aliquot_config::{
    format_duration, format_milli, format_size, name, parse_cpu, parse_duration, parse_size, short,
    suggest,
};

#[test]
fn sizes_are_binary_unless_they_say_gb() {
    for (text, mib) in [
        ("24GiB", 24_576),
        ("24Gi", 24_576),
        ("24g", 24_576),
        (" 1.5 gib ", 1536),
        ("1GB", 953),
        ("512M", 512),
        ("1000MB", 953),
        ("2T", 2 << 20),
        ("1TB", 953_674),
        (".5G", 512),
        ("0", 0),
    ] {
        assert_eq!(parse_size(text), Ok(mib), "{text}");
    }
}

#[test]
fn a_bad_size_names_the_value_the_cause_and_an_example() {
    for (text, cause) in [
        ("8192", "ambiguous"),
        ("-1GiB", "negative"),
        ("1,5GiB", "decimal point"),
        ("1.2.3G", "number"),
        ("8 gigs", "units are"),
        ("", "number"),
        ("100KiB", "smallest"),
        ("4096TiB", "too large"),
        ("999999999999999.999999999999999999TB", "too large"),
        ("1e3MiB", "units are"),
    ] {
        let message = parse_size(text).unwrap_err().to_string();
        assert!(message.contains(&format!("{text:?}")), "{message}");
        assert!(
            message.contains(cause) && message.contains("8GiB"),
            "{message}"
        );
    }
}

#[test]
fn durations_take_units_in_falling_order() {
    for (text, ms) in [
        ("90", 90_000),
        ("0", 0),
        ("1.5h", 5_400_000),
        ("1h 30m", 5_400_000),
        ("01:30:00", 5_400_000),
        ("1-00:00:00", 86_400_000),
        (" 2-03:04:05.5 ", 183_845_500),
        ("1-12:00", 129_600_000),
        ("0-1:30", 5_400_000),
        ("250ms", 250),
        ("2 Days", 172_800_000),
        ("1w", 604_800_000),
    ] {
        assert_eq!(
            parse_duration(text),
            Ok(Duration::from_millis(ms)),
            "{text}"
        );
    }
    for text in [
        "",
        "1h30",
        "30m1h",
        "1:30",
        "-5s",
        "1-",
        "-1-00:00:00",
        "1--1",
        "1.5-2:00",
        "1-2h:00",
        "1-0:0:0:0",
        "03-01",
        "2026-03-01",
        "soon",
        "1y",
        "0.0001s",
        "99999999d",
        "5 5",
    ] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn an_unwieldy_fraction_is_a_decimal_in_tables() {
    let units = [0, 12_012_000, 6_006, 57_657_023, 12_345_678, 99_999_999, 7];
    assert_eq!(
        units.map(short::gpus),
        ["0", "1/3", "1/6000", "1.6", "~0.343", "~2.78", "<0.001"]
    );
}

#[test]
fn cores_are_thousandths() {
    assert_eq!(parse_cpu("0.5"), Ok(500));
    assert_eq!(parse_cpu("250m"), Ok(250));
    for text in ["0.0001", "2G", "two", "5000000"] {
        assert!(parse_cpu(text).is_err(), "{text}");
    }
}

#[test]
fn what_is_printed_reads_back_the_same() {
    for value in (0..5000).chain([1 << 20, 3 << 19, 86_400_001, u32::MAX]) {
        assert_eq!(parse_size(&format_size(value.into())), Ok(value));
        assert_eq!(parse_cpu(&format_milli(value.into())), Ok(value));
        let duration = Duration::from_millis(value.into());
        assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
    }
}

#[test]
fn short_figures_are_rounded() {
    assert_eq!(
        [0, 696, 8000, 10_240, 5 << 20].map(short::size),
        ["0", "696M", "7.8G", "10G", "5T"]
    );
    assert_eq!(
        [999, 119_000, 120_000, 11_159_000, 187_260_000].map(short::time),
        ["0s", "1m59s", "2m", "3h5m", "2d4h"]
    );
}

#[test]
fn names_are_plain_and_bounded() {
    assert_eq!(name::queue("root.research.batch"), Ok("research.batch"));
    assert!(name::queue(&"q".repeat(128)).is_ok());
    for text in [
        "",
        "a..b",
        ".a",
        "a b",
        "a\u{1b}[31m",
        "a/b",
        &"q".repeat(129),
    ] {
        assert!(name::queue(text).is_err(), "{text}");
    }
    assert!(name::device("MIG-GPU-1a2b/1/0").is_ok());
    assert!(name::device("0,1").is_err());
    assert_eq!(name::as_part("ann.lee$"), "ann_dot_lee_");
}

#[test]
fn the_identity_of_a_name_is_fnv_1a() {
    assert_eq!(name::identity("foobar"), 0xBF9C_F968);
}

#[test]
fn near_misses_are_suggested_and_far_ones_get_the_list() {
    let known = ["vision", "research.batch", "gpu-mem"];
    for (wrong, right) in [
        ("visoin", "vision"),
        ("batch", "research.batch"),
        ("GPU_MEM", "gpu-mem"),
    ] {
        assert_eq!(suggest::closest(wrong, known), Some(right));
    }
    assert_eq!(
        suggest::hint("audio", known),
        "choose from vision, research.batch, gpu-mem"
    );
}

#[test]
fn every_encoding_gives_the_same_text() {
    let text = "# café\nkey = 1\n";
    let crlf = text.replace('\n', "\r\n");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let files: [Vec<u8>; 6] = [
        format!("\u{FEFF}{crlf}").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        utf16(&format!("\u{FEFF}{crlf}"), u16::to_le_bytes),
        utf16(&format!("\u{FEFF}{text}"), u16::to_be_bytes),
        utf16(text, u16::to_le_bytes),
        b"# caf\xE9\nkey = 1\n".to_vec(),
    ];
    for file in files {
        assert_eq!(decode(&file).unwrap(), text);
    }
}

#[test]
fn damaged_text_names_its_line() {
    for file in [&b"caf\xC3\xA9\n\xFF"[..], b"ab\n\0\0", b"\xFF\xFEa\0\n\0b"] {
        assert!(
            matches!(decode(file), Err(TextError::NotText { line: 2 })),
            "{file:?}"
        );
    }
}
