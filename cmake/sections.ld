/* For the partial links of Footprint.cmake: one section of each kind, not one for each template. */
SECTIONS {
  .text 0 : { *(.text .text.*) }
  .rodata 0 : { *(.rodata .rodata._Z*) }
  .gcc_except_table 0 : { *(.gcc_except_table*) }
  .data.rel.ro 0 : { *(.data.rel.ro*) }
}
