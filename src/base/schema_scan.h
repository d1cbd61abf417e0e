/*
 * A short cut from JSON text to a struct, for results as vmdiag itself wrote them. Building
 * jansson's tree first takes ten times as long, which tells on the captures of a whole fleet.
 */
#ifndef VD_BASE_SCHEMA_SCAN_H
#define VD_BASE_SCHEMA_SCAN_H

#include "base/schema.h"

/*
 * Fills a zeroed object from the JSON object at the start of text, and gives what follows that.
 * Gives NULL for anything unusual, such as an unknown key, keys out of order or an error: then
 * clear the object and use vd_struct_from_json(), which accepts more and says what is wrong.
 */
const char *vd_struct_scan(const struct vd_type *type, void *object, const char *text);

#endif
