/** A standalone worker's settings. `spark-env.sh` is read, never run. */
import fs from 'node:fs';
import path from 'node:path';
import { UsageError } from './usage-error.js';

export function sparkWorkDir(home: string, defined = new Map<string, string>()): string {
  const text = sparkFile(home, 'spark-env.sh');
  const expand = (name: string, depth: number): string | undefined => {
    const known = defined.get(name) ?? (name === 'SPARK_HOME' ? path.resolve(home) : undefined);
    const assignment = new RegExp(
      `^[ \\t]*(?:export\\s+)?${name}=(?:"([^"\\n]*)"|'([^'\\n]*)'|([^\\s;]*))(\\S*)`,
      'gm',
    );
    const [, quoted, literal, bare, rest = ''] = [...text.matchAll(assignment)].at(-1) ?? [];
    const value = quoted ?? bare;
    if (known !== undefined || value === undefined || depth > 8) {
      return known ?? literal;
    }
    return `${value}${rest.replace(/;.*/, '')}`.replace(
      /\$\{(\w+)\}|\$(\w+)/g,
      (whole, a?: string, b?: string) => expand(a ?? b ?? '', depth + 1) ?? whole,
    );
  };
  const directory = expand('SPARK_WORKER_DIR', 0) ?? process.env.SPARK_WORKER_DIR ?? path.resolve(home, 'work');
  if (path.isAbsolute(directory) && !/[$`"']/.test(directory)) {
    return path.resolve(directory);
  }
  throw new UsageError(
    `SPARK_WORKER_DIR is "${directory}", which takes a shell to work out; pass -D SPARK_WORKER_DIR=DIR`,
  );
}

/** From `SPARK_WORKER_OPTS`, or else `spark-defaults.conf`. */
export function sparkProperty(home: string, key: string): string | undefined {
  const name = key.replaceAll('.', '\\.');
  const last = (file: string, pattern: string): string | undefined =>
    [...sparkFile(home, file).matchAll(new RegExp(pattern, 'gm'))].at(-1)?.[1];
  return last('spark-env.sh', `^[^#\\n]*-D${name}=(\\w+)`) ?? last('spark-defaults.conf', `^\\s*${name}[\\s=]+(\\w+)`);
}

function sparkFile(home: string, name: string): string {
  if (!fs.existsSync(path.join(home, 'bin/spark-class'))) {
    throw new UsageError(`${home} has no bin/spark-class, so it is not Spark's home`);
  }
  const file = path.join(process.env.SPARK_CONF_DIR ?? path.join(home, 'conf'), name);
  return fs.existsSync(file) ? new TextDecoder().decode(fs.readFileSync(file)) : '';
}
