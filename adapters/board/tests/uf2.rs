//! What `board flash` accepts and refuses. The real image is checked in `tests/firmware`.

use aliquot_board::uf2::{self, Error};
use aliquot_board::{Label, UDEV_RULE, usb};
use crc::{CRC_32_MPEG_2, Crc};

const LABEL: &[u8] = b"Aliquot image 1\0\
    0.1.0\0\0\0\0\0\0\0\0\0\0\0\
    \x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0\
    \x01\x23\x45\x67\x89\xab\xcd\xef............";

fn image(body: &[u8]) -> Vec<u8> {
    let code = [0x5a; 252];
    let sum = Crc::<u32>::new(&CRC_32_MPEG_2).checksum(&code);
    [&code[..], &sum.to_le_bytes(), body].concat()
}

#[test]
fn a_block_has_these_bytes() {
    let file = uf2::encode(&image(LABEL));
    assert_eq!(file.len(), 3 * 512);
    let header =
        b"UF2\nWQ]\x9e\0\x20\0\0\0\x01\0\x10\0\x01\0\0\x01\0\0\0\x03\0\0\0\x56\xff\x8b\xe4";
    assert_eq!(&file[512..544], header);
    assert!(file[544..].starts_with(LABEL));
    assert_eq!(file[1020..1024], [0x30, 0x6f, 0xb1, 0x0a]);
    assert!(file[1056..].starts_with(b"Aliquot check 1\0"));
}

#[test]
fn a_good_file_gives_its_label() {
    let label = Label {
        version: "0.1.0".into(),
        build: "0123456789abcdef".into(),
    };
    assert_eq!(uf2::check(&uf2::encode(&image(LABEL))), Ok(label));
}

#[test]
fn no_cut_and_no_flipped_bit_in_the_image_goes_unseen() {
    let file = uf2::encode(&image(LABEL));
    for length in 0..file.len() {
        assert!(uf2::check(&file[..length]).is_err(), "cut at {length}");
    }
    // The last block holds only the checksum, so damage there harms no code.
    for index in 0..file.len() - 512 {
        let mut damaged = file.clone();
        damaged[index] ^= 1 << (index % 8);
        assert!(uf2::check(&damaged).is_err(), "flip at {index}");
    }
}

#[test]
fn other_files_are_told_apart() {
    let mut rp2350 = uf2::encode(&image(LABEL));
    rp2350[28] = 0x59;
    let huge = [LABEL, &[0; uf2::JOURNAL_OFFSET]].concat();
    for (file, error) in [
        (b"\x7fELF\x01\x01".to_vec(), Error::Elf),
        (vec![b'x'; 512], Error::NotUf2),
        (rp2350, Error::OtherChip(0xe48b_ff59)),
        (uf2::encode(&image(b"blink")), Error::Foreign),
        (uf2::encode(&image(&huge)), Error::TooLarge),
        (uf2::encode(LABEL), Error::Checksum),
    ] {
        assert_eq!(uf2::check(&file), Err(error));
    }
}

#[test]
fn the_udev_rule_names_the_board() {
    let (vendor, product, name) = (usb::VENDOR_ID, usb::PRODUCT_ID, usb::PRODUCT);
    assert!(UDEV_RULE.contains(&format!(
        r#"{{idVendor}}=="{vendor:04x}", ATTRS{{idProduct}}=="{product:04x}", ATTRS{{product}}=="{name}""#
    )));
}
