/* --help, from the tables of commands and options. */
#ifndef VD_CLI_HELP_H
#define VD_CLI_HELP_H

#include "cli/command.h"

void vd_help_overview(struct vd_term *term);
void vd_help_command(struct vd_term *term, const struct vd_command *command,
		     const struct vd_option_groups *groups);

#endif
