/* A result as JUnit XML, for acceptance pipelines: a test case for each finding id. */
#ifndef VD_REPORTS_JUNIT_H
#define VD_REPORTS_JUNIT_H

#include "diag/result.h"

#include <stdio.h>

void vd_report_junit(FILE *out, const struct vd_result *result);

#endif
