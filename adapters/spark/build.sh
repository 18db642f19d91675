#!/bin/sh
# Builds the plugin against Spark's own jars: build.sh [OUTPUT.jar]
# Spark is SPARK_HOME, or else the pyspark package that python3 finds. Needs a JDK, 17 or later.
set -eu

jar=${1:-aliquot-spark.jar}
spark=${SPARK_HOME:-$(python3 -c 'import pyspark; print(pyspark.__path__[0])' 2>/dev/null || true)}
if [ ! -d "$spark/jars" ]; then
    echo "build.sh: cannot find Spark's jars; set SPARK_HOME, or run: pip install pyspark" >&2
    exit 2
fi

classes=$(mktemp -d)
trap 'rm -rf "$classes"' EXIT
# The two lints left out report on Spark's jars, not on this code.
javac --release 17 -Xlint:all,-path,-classfile -Werror -proc:none -cp "$spark/jars/*" \
    -d "$classes" "$(dirname "$0")"/src/aliquot/spark/*.java
jar --create --file "$jar" -C "$classes" .
echo "$jar"
