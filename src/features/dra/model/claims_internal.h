/* Between claims.c, which takes the objects, and holders.c, which ties them to pods. */
#pragma once

#include "features/dra/model/claims.h"

struct claim *claims_need(struct ledger *ledger, const char *key);
void claims_drop_if_unused(struct ledger *ledger, struct claim *claim);

/* Gives the claim its holder. If it `has_changed`, all its users are resolved again. */
void claim_settle(struct ledger *ledger, struct claim *claim, bool has_changed);

/* Resolves an unbound pod again, and notes that it may be worth another try. */
void claims_wake_user(struct ledger *ledger, struct pod_info *info);
