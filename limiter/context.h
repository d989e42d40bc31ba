/* Contexts are all hooks; see context.c. */
#pragma once

void context_after_fork(void);
