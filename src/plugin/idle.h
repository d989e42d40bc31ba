/* Keeps a process small that is idle nearly all the time. */
#pragma once

/*
 * Unmaps the pages of code and constants that it has touched. A TLS handshake runs through
 * megabytes of them, once. They come back from the page cache when they are needed.
 */
void idle_release_pages(void);
