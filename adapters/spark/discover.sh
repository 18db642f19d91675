#!/bin/sh
# For spark.worker.resource.gpu.discoveryScript, which takes a path and no arguments.
exec aliquot spark discover
