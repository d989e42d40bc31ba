/* The names under which DRA's objects refer to kerf, and those that NVIDIA and HAMi gave them. */
#pragma once

#define DRA_API "/apis/resource.k8s.io/v1"

/* The name of NVIDIA's own driver, and the domain of its attributes. */
#define DRA_DRIVER "gpu.nvidia.com"

/* HAMi's driver, its domain and its class. Selectors may use it; nothing is published under it. */
#define HAMI_DRIVER "hami-core-gpu.project-hami.io"

#define MIG_CLASS "mig.nvidia.com"

#define STANDARD_DOMAIN "resource.kubernetes.io"
#define CLAIM_FINALIZER STANDARD_DOMAIN "/delete-protection"

/* The apiVersion of kerf's own opaque settings. */
#define OPAQUE_VERSION "kerf.io/v1"

#define NODE_DRA_FACTS "kerf.io/device-facts"
