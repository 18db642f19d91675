//! Queues, limits, reservations, preemption and changes of configuration, through the command line.
#![allow(
    clippy::duplicate_mod,
    reason = "the same scenarios run on both arbiters"
)]

#[path = "."]
mod builtin {
    use aliquot_system_tests::Rig;

    fn rig_with(config: &str) -> Rig {
        Rig::with_config(config)
    }

    mod scenarios;
}

#[path = "."]
mod qemu {
    use aliquot_emulators::Qemu;
    use aliquot_system_tests::Rig;

    fn rig_with(config: &str) -> Rig {
        let board = Qemu::start();
        let rig = Rig::new().on_board(board.address()).keeping(board);
        rig.apply(config).ok();
        rig
    }

    mod scenarios;
}
