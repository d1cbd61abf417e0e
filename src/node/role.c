#include "node/role.h"

#include <stddef.h>

const char *const vd_role_names[] = { "", "bare-metal", "hypervisor", "guest", NULL };
