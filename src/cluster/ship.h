/*
 * Getting this very build to run on a node that may not have it.
 *
 * The launcher runs a plain `sh`, which reads a script from the leader. The script starts the
 * node's own vmdiag if that is the same build. Otherwise it asks for the program, and then for each
 * library that the node lacks, and gets them as lines of base64. The agent deletes these files as
 * soon as it runs, so even SIGKILL leaves nothing behind.
 */
#ifndef VD_CLUSTER_SHIP_H
#define VD_CLUSTER_SHIP_H

#include "base/error.h"
#include "base/strings.h"

/* The script prints this, then the name of the file that it waits for. */
#define VD_SHIP_WANT "@vmdiag-wants "

/* The version and the linker's build id. */
char *vd_build_name(void) VD_NONNULL_RESULT;

char *vd_ship_script(const struct vd_strings *agent_args) VD_NONNULL_RESULT;
/* The lines that carry a file that was asked for; it arrives empty if this build has none such. */
char *vd_ship_pack(const char *name) VD_NONNULL_RESULT;

/* In a shipped agent: deletes its folder, and keeps the libraries open for its workers. */
int vd_ship_settle_in(struct vd_error *err);
/* In a worker: keeps those libraries from the programs that it runs. */
void vd_ship_hide_libraries(void);

#endif
