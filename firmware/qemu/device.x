/* cortex-m-rt includes this file. The interrupt table is in src/lib.rs and needs no defaults. */
