//! `[[fan]]` and `[watchdog]`.

use aliquot_config::{ConfigError, Settings, compile};
use aliquot_sensors::{Button, Fitting, Watchdog};

const BOX: &str = r#"
device = [{ id = "a" }, { id = "b" }]
sensor = [
    { kind = "ina226", address = 0x40, shunt = "2mOhm" },
    { kind = "lm75", address = 0x48, devices = "a" },
    { kind = "gpu-temperature" },
]
"#;

fn fittings(text: &str) -> Result<Vec<Fitting>, ConfigError> {
    Ok(compile(&Settings::parse(text)?, &[], None, &[])?.fittings)
}

#[test]
fn a_fan_follows_the_thermometers_on_its_devices_or_the_one_that_it_names() {
    for (keys, expected) in [
        ("", (0b1110, 0b11)),
        ("devices = 'b'", (0b1000, 0b10)),
        ("devices = 'b'\nsensor = 0x48", (0b0010, 0b10)),
    ] {
        let text = format!("{BOX}[[fan]]\ncurve = {{ 75C = '100%', '40 °C' = '30 %' }}\n{keys}");
        let [Fitting::Fan(fan)] = fittings(&text).unwrap()[..] else {
            panic!("{keys}");
        };
        assert_eq!((fan.sensors, fan.devices), expected, "{keys}");
        assert_eq!(Vec::from_iter(fan.curve.points()), [(40, 30), (75, 100)]);
    }
}

#[test]
fn an_empty_watchdog_has_the_manuals_defaults() {
    let rules = Watchdog {
        timeout_ms: 60_000,
        boot_ms: 600_000,
        tries: 3,
        button: Button::Reset,
    };
    assert_eq!(fittings("[watchdog]").unwrap(), [Fitting::Watchdog(rules)]);
}

#[test]
fn a_slip_is_named_with_its_line() {
    let five = "[[fan]]\ncurve = { 40C = '30%' }\n".repeat(5);
    for (text, words) in [
        ("[[fan]]", "this fan has no curve"),
        ("[fan]", "double brackets"),
        ("[[fan]]\ncurve = {}", "1 to 8 points"),
        ("[[fan]]\ncurve = { 40 = '30%' }", "needs the unit C"),
        ("[[fan]]\ncurve = { '40.5C' = '30%' }", "whole degrees"),
        ("[[fan]]\ncurve = { 40C = 0.3 }", "whole percentage"),
        ("[[fan]]\ncurve = { 40C = '101%' }", "0% to 100%"),
        ("[[fan]]\ncurve = { 40C = '50%', 60C = '40%' }", "no less"),
        (
            "[[fan]]\ncurve = { 40C = '30%' }\nsensor = 0x40",
            "at address 0x40",
        ),
        (
            "[[fan]]\ncurve = { 40C = '30%' }\ndevices = 'c'",
            "no device",
        ),
        (&five, "the limit is 4"),
        ("[watchdog]\ntimeout = '9s'", "from 10s to 1d"),
        ("[watchdog]\nboot = '60d'", "from 10s to 1d"),
        ("[watchdog]\ntries = 0", "remove [watchdog]"),
        ("[watchdog]\nbutton = 'rest'", "reset"),
    ] {
        let error = fittings(&format!("{BOX}{text}")).unwrap_err();
        assert!(error.message.contains(words), "{text}: {error}");
        assert!(error.line > Some(7), "{text}: {error}");
    }
    let blind = fittings("[[device]]\nid = 'a'\n[[fan]]\ncurve = { 40C = '30%' }");
    assert!(blind.unwrap_err().message.contains("add a [[sensor]]"));
}

#[test]
fn a_watchdog_is_refused_beside_a_fallback() {
    let error = fittings("fallback = 'builtin'\n[watchdog]").unwrap_err();
    assert!(error.message.contains("remove one of them"), "{error}");
    assert_eq!(error.line, Some(2));
    assert!(fittings("fallback = 'none'\n[watchdog]").is_ok());
}
