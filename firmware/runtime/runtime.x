/* The RAM of every image. Each board's memory.x declares FLASH and then includes this file.

   The three regions add up to the budget of 192 KiB, so an image that outgrows it does not link.
   The stack is lowest and grows down, away from the data and into a region that the MPU forbids.
   NOTE belongs to no section, so neither a loader nor the start-up code clears it. */
MEMORY {
  STACK : ORIGIN = 0x20000000, LENGTH = 14K
  NOTE  : ORIGIN = 0x20000000 + 14K, LENGTH = 64
  RAM   : ORIGIN = 0x20000000 + 14K + 64, LENGTH = 192K - 14K - 64
}

_stack_end = ORIGIN(STACK);
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_reset_note = ORIGIN(NOTE);

/* The label, then the linker's hash of the image: see src/label.rs. */
EXTERN(ALIQUOT_LABEL);
SECTIONS {
  .label : ALIGN(4) { KEEP(*(.label)); } > FLASH
  .note.gnu.build-id : { _build_id_note = .; KEEP(*(.note.gnu.build-id)); } > FLASH
} INSERT AFTER .rodata;
