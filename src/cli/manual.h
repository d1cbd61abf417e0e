/* The man page and the shells' completions, from the tables of commands and options. */
#ifndef VD_CLI_MANUAL_H
#define VD_CLI_MANUAL_H

#include <stdio.h>

void vd_manual_man(FILE *out);
void vd_manual_bash(FILE *out);
void vd_manual_zsh(FILE *out);

#endif
