/* NodePrepareResources and NodeUnprepareResources. `handler` must outlast the calls. */
#pragma once

#include "api/dra/handler.h"
#include "dra.pb-c.h"
#include "net/grpc.h"

void dra_serve_prepare(const struct dra_handler *handler, struct grpc_call *grpc,
                       const Dra__Claims *request);
void dra_serve_unprepare(const struct dra_handler *handler, struct grpc_call *call,
                         const Dra__Claims *request);
