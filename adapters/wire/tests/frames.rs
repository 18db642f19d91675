//! Frames on a line that damages them.

use aliquot_wire::{Channel, Deframer, FrameError, MAX_FRAME, TooLong, encode_frame};

fn frame(body: &[u8]) -> Vec<u8> {
    let mut line = [0; MAX_FRAME];
    encode_frame(Channel::Log, &[body], &mut line)
        .unwrap()
        .to_vec()
}

fn read(mut bytes: &[u8]) -> Vec<Result<Vec<u8>, FrameError>> {
    let (mut deframer, mut frames) = (Deframer::new(), Vec::new());
    while !bytes.is_empty() {
        bytes = &bytes[deframer.push(bytes)..];
        frames.extend(
            deframer
                .take()
                .map(|it| it.map(|frame| frame.body.to_vec())),
        );
    }
    frames
}

fn whole(bytes: &[u8]) -> Vec<Vec<u8>> {
    read(bytes).into_iter().flatten().collect()
}

#[test]
fn bodies_of_every_length_come_through() {
    let mut line = [0; MAX_FRAME];
    for filler in [0, 0xFF] {
        let mut body = Vec::new();
        while encode_frame(Channel::Log, &[&body], &mut line) != Err(TooLong) {
            assert_eq!(whole(&frame(&body)), [body.clone()]);
            body.push(filler);
        }
        assert!(body.len() > aliquot_wire::MAX_MESSAGE + aliquot_wire::MAX_NOTICES);
    }
}

#[test]
fn a_flipped_bit_costs_at_most_its_own_frame() {
    let (first, second, third) = (frame(b"first"), frame(b"\0second\0"), frame(b"third"));
    for bit in 0..second.len() * 8 {
        let mut damaged = second.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let mut frames = whole(&[&first[..], &damaged, &third].concat());
        frames.retain(|body| body != b"\0second\0");
        assert_eq!(frames, [b"first", b"third"], "bit {bit}");
    }
}

#[test]
fn noise_and_half_frames_do_not_harm_the_next_frame() {
    let (mut rng, good) = (fastrand::Rng::with_seed(1), frame(b"good"));
    let mut before: Vec<Vec<u8>> = (0..good.len() - 1)
        .map(|end| good[..end].to_vec())
        .collect();
    before.push(vec![0xFF; 3 * MAX_FRAME]);
    before.extend((0..500).map(|length| (0..length * 4).map(|_| rng.u8(..)).collect()));
    for noise in before {
        assert_eq!(whole(&[noise, good.clone()].concat()), [b"good"]);
    }
}

#[test]
fn damage_and_another_version_are_told_apart() {
    let mut content = vec![2, Channel::Call as u8];
    let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&content);
    content.extend(checksum.to_le_bytes());
    let mut line = [0; 16];
    let length = cobs::encode(&content, &mut line);
    let (version, channel) = (2, 3);
    assert_eq!(
        read(&line[..=length]),
        [Err(FrameError::Foreign { version, channel })]
    );
    assert_eq!(read(b"\x03ab\0"), [Err(FrameError::Corrupt)]);
}
