import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { SparkConf } from '../../agent/config/spark-conf.js';
import { sandbox } from '../support/sandbox.js';

function spark(script: string) {
  const box = sandbox();
  box.write('..', { 'bin/spark-class': '', 'conf/spark-env.sh': script, 'conf/more.sh': 'SPARK_WORKER_DIR=/more\n' });
  return box.dir;
}

test.for([
  'export SPARK_WORKER_DIR=${SPARK_WORKER_DIR:-/data/executors}',
  ': ${SPARK_WORKER_DIR:=/a}\n: "${SPARK_WORKER_DIR:="/b"}"',
  "A=/a; B=\"$A/b c\" # it's\nexport X=1 SPARK_WORKER_DIR=${C:-${B}}/'$d'\\ e\nA=/later",
  'source "$SPARK_HOME/conf/more.sh"',
  '[ -f $SPARK_CONF_DIR/more.sh ] && . $SPARK_CONF_DIR/more.sh',
  'SPARK_WORKER_DIR=/a\n[ -f /nowhere/x ] && SPARK_WORKER_DIR=/b\n. /nowhere/x',
  'if [ -z "$SPARK_WORKER_DIR" ]; then\n  export SPARK_WORKER_DIR=/a\nelse\n  SPARK_WORKER_DIR=/b\nfi',
  'if [ -n "$A" ]; then SPARK_WORKER_DIR=/a; elif test ! -d /nowhere; then SPARK_WORKER_DIR=/b; else SPARK_WORKER_DIR=/c; fi',
  '[[ -n $A ]] ||\n  SPARK_WORKER_DIR=/a',
  'H=$(echo "a)" | (cat)); I=`echo b`\nfor i in 1; do J=$i; done\nSPARK_WORKER_DIR=/a\nSPARK_WORKER_DIR+=/b',
  'OPTS="a\nSPARK_WORKER_DIR=/no"\nSPARK_WORKER_DIR=/no true',
  'SPARK_WORKER_DIR=/a\nunset SPARK_WORKER_DIR',
])('spark-env.sh is read as bash reads it: %j', (script) => {
  const home = spark(script);
  const env = { PATH: process.env.PATH, SPARK_HOME: home, SPARK_CONF_DIR: `${home}/conf` };
  const ask = '. $SPARK_CONF_DIR/spark-env.sh; printf %s "${SPARK_WORKER_DIR-$SPARK_HOME/work}"';
  const expected = execFileSync('bash', ['-c', ask], { env, encoding: 'utf8', stdio: 'pipe' });
  expect(new SparkConf(home).workDir()).toBe(expected);
});

test.for([
  '\nSPARK_WORKER_DIR=/data/$(hostname)',
  '\nSPARK_WORKER_DIR=$DATA/work',
  '\nSPARK_WORKER_DIR=${SPARK_HOME%/*}/work',
  'if grep -q x /etc/x; then\n  SPARK_WORKER_DIR=/a\nfi',
  'case $1 in\n  a) SPARK_WORKER_DIR=/a ;;\nesac',
  'choose() {\n  SPARK_WORKER_DIR=/a\n}',
  'SPARK_WORKER_DIR=/a\n. "$(dirname "$0")/more.sh"',
])('what takes a shell to work out is asked for, with its line: %j', (script) => {
  const home = spark(script);
  expect(() => new SparkConf(home).workDir()).toThrow(/spark-env\.sh:2 .*-D SPARK_WORKER_DIR=/);
  expect(new SparkConf(home, new Map([['SPARK_WORKER_DIR', '/given']])).workDir()).toBe('/given');
});

test.for([
  ['\nA="b\n', 'line 2 is never closed'],
  ['. $SPARK_CONF_DIR/spark-env.sh', 'circle'],
])('the broken script %j is refused', ([script, message]) => {
  expect(() => new SparkConf(spark(script))).toThrow(message);
});

test.for([
  ['3.5.5', false],
  ['4.0.1', true],
] as const)("by default, Spark %s's own cleaner is on: %s", ([version, isOn]) => {
  const box = sandbox();
  box.write('..', { 'bin/spark-class': '', [`jars/spark-core_2.13-${version}.jar`]: '' });
  expect(new SparkConf(box.dir).cleansUp()).toBe(isOn);
});
