/** What each scheduler's own settings say about its logs. */
import { HadoopConf } from '../config/hadoop/conf.js';
import { type Retention, yarnRetention } from '../config/hadoop/retention.js';
import { SPARK_TTL, SparkConf } from '../config/spark-conf.js';
import { UsageError } from '../config/usage-error.js';

export interface Site {
  /** As they are written in the configuration. */
  roots: object[];
  retention?: Retention;
  retainSize?: Partial<Record<'task' | 'map' | 'reduce', string | number>>;
  notes?: string[];
}

/** Runs every reader before it fails, so that one message asks for all that is missing. */
export function allOf<Result>(readers: (() => Result)[]): Result[] {
  const results: Result[] = [];
  const problems = new Set<string>();
  for (const read of readers) {
    try {
      results.push(read());
    } catch (error) {
      if (!(error instanceof UsageError)) {
        throw error;
      }
      problems.add(error.message);
    }
  }
  if (problems.size > 0) {
    throw new UsageError([...problems].join('\n'));
  }
  return results;
}

export function fromHadoop(directory: string, defined: Map<string, string>): Site {
  const conf = new HadoopConf(directory, { defined });
  const parts = allOf<Partial<Site>>([
    () => ({ roots: conf.usesYarn ? yarnRoots(conf) : taskTrackerRoots(conf) }),
    () => ({ retention: hadoopRetention(conf) }),
    () => hadoopTails(conf),
  ]);
  return parts.reduce<Site>((site, part) => ({ ...site, ...part }), { roots: [] });
}

export function fromSpark(home: string, defined: Map<string, string>): Site {
  const conf = new SparkConf(home, defined);
  const roots = [{ path: conf.workDir(), layout: 'spark' }];
  if (conf.cleansUp()) {
    return { roots, retention: { ms: conf.ttlMs(), source: SPARK_TTL } };
  }
  return { roots, retention: { ms: Infinity, source: 'spark.worker.cleanup.enabled is false' } };
}

function yarnRoots(conf: HadoopConf): object[] {
  const keys = ['yarn.nodemanager.log-dirs', 'yarn.nodemanager.local-dirs'];
  const [logDirs = [], localDirs] = allOf(keys.map((key) => () => conf.directories(key)));
  return logDirs.map((path) => ({ path, layout: 'yarn', localDirs }));
}

function taskTrackerRoots(conf: HadoopConf): object[] {
  const [logDirs = [], localDirs] = allOf([
    () => conf.directories('hadoop.log.dir', conf.expand('${hadoop.log.dir}/userlogs', 'the path of userlogs')),
    () => conf.directories('mapred.local.dir'),
  ]);
  return [{ path: logDirs[0], layout: 'hadoop', localDirs }];
}

function hadoopRetention(conf: HadoopConf): Retention {
  const source = 'mapred.userlog.retain.hours';
  const userlogs = { ms: (conf.number(source) ?? 0) * 3_600_000, source };
  const yarn = conf.usesYarn ? yarnRetention(conf) : undefined;
  return yarn && yarn.ms >= userlogs.ms ? yarn : userlogs;
}

function hadoopTails(conf: HadoopConf): Partial<Site> {
  const retainSize: Site['retainSize'] = {};
  const notes: string[] = [];
  const tailKiB = conf.number('mapred.userlog.limit.kb') ?? 0;
  if (tailKiB > 0) {
    retainSize.task = `${tailKiB}KiB`;
    notes.push("task.retainSize is Hadoop's userlog.limit.kb, which kept a log's tail and never killed.");
  }
  for (const kind of ['map', 'reduce'] as const) {
    const bytes = conf.number(`mapreduce.cluster.${kind}.userlog.retain-size`);
    if (bytes !== undefined) {
      retainSize[kind] = bytes > 0 ? bytes : 'off';
      notes.push(`${kind}.retainSize is Hadoop's retain-size. Set that to -1, so that only one of us truncates.`);
    }
  }
  return { retainSize, notes };
}
