/* The Pico's budget, so that an image that would not fit there does not link here either. */
MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
}

INCLUDE runtime.x
