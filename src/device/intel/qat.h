/* The configuration that QuickAssist's driver shows in debugfs. */
#pragma once

/* ServicesEnabled of [GENERAL], or NULL. Cuts `text`, which may be NULL, up. The caller frees it.
 */
char *qat_services_in_config(char *text);
