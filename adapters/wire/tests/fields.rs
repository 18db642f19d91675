//! Optional fields, against the bytes that the manual gives.

use aliquot_wire::{DecodeError, Event, Features, Fields, List, Pack, Versions, decode};

const HEARD: u8 = 7;
const NUMBERED: Fields = Fields {
    record: Some(5),
    ..Fields::NONE
};

#[test]
fn an_unknown_even_field_is_passed_over_and_an_odd_one_is_newer() {
    let with_tag = |tag| [0x80, 0, tag, 3, 0x80, 0, 0xFF, 0x80, 0, 2, 1, 5, HEARD];
    assert_eq!(Fields::split(&with_tag(254)), Ok((NUMBERED, &[HEARD][..])));
    assert_eq!(decode(&with_tag(254)), Ok(Event::Heard));
    assert_eq!(decode::<Event>(&with_tag(255)), Err(DecodeError::Newer));
}

#[test]
fn a_field_belongs_to_the_next_value_of_a_list() {
    let bytes = [HEARD, 0x80, 0, 2, 1, 5, HEARD, HEARD];
    let list = List::<Event>::new(&bytes);
    let fields: Vec<_> = list.clone().with_fields().map(|it| it.unwrap().0).collect();
    assert_eq!(fields, [Fields::NONE, NUMBERED, Fields::NONE]);
    assert_eq!(list.collect::<Vec<_>>(), [Ok(Event::Heard); 3]);
}

#[test]
fn a_field_that_is_cut_short_or_has_no_value_is_malformed() {
    let bytes = [0x80, 0, 2, 2, 0xAC, 2, HEARD];
    for length in 1..bytes.len() {
        let items: Vec<_> = List::<Event>::new(&bytes[..length]).collect();
        assert_eq!(items, [Err(DecodeError::Malformed)], "{length}");
    }
}

#[test]
fn a_reader_gets_only_the_fields_that_it_knows_and_never_half_a_value() {
    let mut pack = Pack::<6>::new();
    (pack.push_with_fields(&Event::Heard, &NUMBERED, Features::NONE)).unwrap();
    let too_long = pack.push_with_fields(&Event::Heard, &NUMBERED, Features::OURS);
    assert!(too_long.is_err());
    assert_eq!(pack.bytes(), [HEARD]);
}

#[test]
fn two_ends_speak_the_newest_version_that_both_have() {
    let agreed = |oldest, newest| Versions { oldest, newest }.agreed();
    assert_eq!(
        [agreed(1, 1), agreed(1, 2), agreed(2, 9)],
        [1, 2, 2].map(Some)
    );
    assert_eq!([agreed(0, 0), agreed(3, 9)], [None; 2]);
}
