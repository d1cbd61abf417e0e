/* What a machine is, which decides what it can see and which fixes are safe on it. */
#ifndef VD_NODE_ROLE_H
#define VD_NODE_ROLE_H

enum vd_role {
	VD_ROLE_UNKNOWN,
	VD_ROLE_BARE_METAL,
	VD_ROLE_HYPERVISOR,
	VD_ROLE_GUEST
};

/* By value, for VD_ENUM and VD_CHOICE. The unknown role's name is empty. */
extern const char *const vd_role_names[];

#endif
