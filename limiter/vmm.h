/* Virtual memory management is all hooks; see vmm.c. */
#pragma once

void vmm_after_fork(void);
