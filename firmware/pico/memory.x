/* The image has the first 256 KiB of the Pico's 2 MiB, less the page for the UF2's checksum.
   The journal has the second MiB (src/flash.rs), which no update touches. */
MEMORY {
  BOOT2 : ORIGIN = 0x10000000, LENGTH = 256
  FLASH : ORIGIN = 0x10000100, LENGTH = 256K - 256 - 256
}

INCLUDE runtime.x
