/** The text of a first configuration, from a directory or from a scheduler's own settings. */
import path from 'node:path';
import { HadoopConf } from '../config/hadoop/conf.js';
import { sparkWorkDir } from '../config/spark-conf.js';
import { UsageError } from '../config/usage-error.js';

export interface Sources {
  layout?: string;
  pattern?: string;
  hadoopConf?: string;
  sparkHome?: string;
  define?: string[];
}

interface Draft {
  roots: object[];
  retainFor: string;
  retainSize: Record<'task' | 'map' | 'reduce', string | number | undefined>;
  notes: string[];
}

export function draftConfig(directory: string | undefined, file: string, sources: Sources): string {
  const { layout = 'plain', pattern, hadoopConf, sparkHome } = sources;
  const defined = new Map((sources.define ?? []).map(splitDefinition));
  const draft: Draft = {
    roots: [],
    retainFor: '24h',
    retainSize: { task: '16MiB', map: undefined, reduce: undefined },
    notes: [],
  };
  if (hadoopConf !== undefined) {
    addHadoop(draft, new HadoopConf(hadoopConf, { defined }));
  }
  if (sparkHome !== undefined) {
    draft.roots.push({ path: sparkWorkDir(sparkHome, defined), layout: 'spark' });
  }
  if (directory !== undefined || draft.roots.length === 0) {
    draft.roots.push({ path: directory ?? path.join(path.dirname(file), 'var/userlogs'), layout, pattern });
  }
  const json = JSON.stringify;
  const kinds = (['map', 'reduce'] as const).filter((kind) => draft.retainSize[kind] !== undefined);
  return `{
${draft.notes.map((note) => `  // ${note}\n`).join('')}  "roots": [
${draft.roots.map((root) => `    ${json(root, null, 1).replace(/\n\s*/g, ' ')}`).join(',\n')}
  ],
  // A task is killed past either limit. Once it ends, each log is cut to its last retainSize.
  "task": { "fileLimit": "1GiB", "allFilesLimit": "4GiB", "retainSize": ${json(draft.retainSize.task)} },
${kinds.map((kind) => `  "${kind}": { "retainSize": ${json(draft.retainSize[kind])} },\n`).join('')}  // Logs go after retainFor, or sooner if all together take more than cumulativeLimit of the log disks.
  "node": { "retainFor": ${json(draft.retainFor)}, "cumulativeLimit": "25%" }
}
`;
}

function addHadoop(draft: Draft, conf: HadoopConf): void {
  if (conf.usesYarn) {
    const localDirs = conf.directories('yarn.nodemanager.local-dirs');
    draft.roots.push(
      ...conf.directories('yarn.nodemanager.log-dirs').map((dir) => ({ path: dir, layout: 'yarn', localDirs })),
    );
  } else {
    const [root] = conf.directories(
      'hadoop.log.dir',
      conf.expand('${hadoop.log.dir}/userlogs', 'the path of userlogs'),
    );
    draft.roots.push({ path: root, layout: 'hadoop', localDirs: conf.directories('mapred.local.dir') });
  }
  const hours = conf.number('mapred.userlog.retain.hours') ?? 0;
  if (hours > 0) {
    draft.retainFor = `${hours}h`;
    draft.notes.push("retainFor is Hadoop's userlog.retain.hours.");
  }
  const tailKiB = conf.number('mapred.userlog.limit.kb') ?? 0;
  if (tailKiB > 0) {
    draft.retainSize.task = `${tailKiB}KiB`;
    draft.notes.push("task.retainSize is Hadoop's userlog.limit.kb, which kept a log's tail and never killed.");
  }
  for (const kind of ['map', 'reduce'] as const) {
    const bytes = conf.number(`mapreduce.cluster.${kind}.userlog.retain-size`);
    if (bytes === undefined) {
      continue;
    }
    draft.retainSize[kind] = bytes > 0 ? bytes : 'off';
    draft.notes.push(`${kind}.retainSize is Hadoop's retain-size. Set that to -1, so that only one of us truncates.`);
  }
}

function splitDefinition(definition: string): [string, string] {
  const at = definition.indexOf('=');
  if (at < 1) {
    throw new UsageError(`-D: "${definition}" is not a definition; write -D name=value`);
  }
  return [definition.slice(0, at), definition.slice(at + 1)];
}
