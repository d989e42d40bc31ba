/*
 * A file in the state folder records each mode that kerf has begun on a card. So kerf undoes its
 * own mode when the Node's label goes, and leaves alone a mode that another tool has set.
 */
#pragma once

#include "features/partition/model/mode_list.h"

/* These can block. The first returns false if the card has no record that can be read. */
bool mode_record_read(const char *state_dir, const char *uuid, enum partition_mode *ret);
int mode_record_write(const char *state_dir, const char *uuid, enum partition_mode mode,
                      struct error *err);
int mode_record_remove(const char *state_dir, const char *uuid, struct error *err);
