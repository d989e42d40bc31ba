#pragma once

#define GANG_FEATURE "gangs"

#define KOORD_GANG "gang.scheduling.koordinator.sh/"
#define VOLCANO_SCHEDULER "volcano"
#define VOLCANO_GROUP "scheduling.k8s.io/group-name"

/* Part of the reason that kube-scheduler is given for a member, and so of the pod's status. */
#define WAITS_FOR_GANG "the rest of its gang"

enum { MOST_MEMBERS = 4096 }; /* the largest minimum: each member keeps a connection open */
