/** An application's logs are held for as long as it has a directory in `localDirs`, and YARN sometimes leaves one behind. */
import fs from 'node:fs';
import type { Config } from '../../model/config.js';
import { count, formatDuration } from '../../text/format.js';
import { type Finding, warning } from './finding.js';

const OLD_MS = 86_400_000;
const SHOWN = 5;

export function checkYarnHolds(config: Config): Finding[] {
  const roots = config.roots.filter((root) => root.layout === 'yarn');
  const localDirs = [...new Set(roots.flatMap((root) => root.localDirs))];
  const withLogs = new Set(roots.flatMap((root) => namesIn(root.path)));
  const old = [...applicationDirectories(localDirs)]
    .filter(([application, directories]) => withLogs.has(application) && !directories.some(hasLiveContainer))
    .map(([application, directories]) => ({ application, directories, idleMs: idleMsOf(directories) }))
    .filter(({ idleMs }) => idleMs > OLD_MS)
    .sort((one, other) => other.idleMs - one.idleMs);
  const findings = old
    .slice(0, SHOWN)
    .map(({ application, directories, idleMs }) =>
      warning(
        'holds',
        `the logs of ${application} are held, though it has had no container here for ${formatDuration(idleMs)}`,
        `If "yarn application -status ${application}" says that it has ended, remove ${directories.join(' ')}`,
      ),
    );
  if (old.length > SHOWN) {
    const rest = count(old.length - SHOWN, 'more application');
    findings.push(warning('holds', `the same goes for ${rest}`, 'Deal with those above, and run this again.'));
  }
  return findings;
}

function applicationDirectories(localDirs: string[]): Map<string, string[]> {
  const parents = localDirs.flatMap((local) => [
    ...namesIn(`${local}/usercache`).map((user) => `${local}/usercache/${user}/appcache`),
    `${local}/nmPrivate`,
  ]);
  const directories = new Map<string, string[]>();
  for (const parent of parents) {
    for (const name of namesIn(parent).filter((one) => /^application_\d+_\d+$/.test(one))) {
      directories.set(name, [...(directories.get(name) ?? []), `${parent}/${name}`]);
    }
  }
  return directories;
}

/** The NodeManager's pid files are in `nmPrivate`, where no user can write. */
function hasLiveContainer(directory: string): boolean {
  if (!/\/nmPrivate\/[^/]+$/.test(directory)) {
    return false;
  }
  return namesIn(directory).some((container) => {
    const pidFile = `${directory}/${container}/${container}.pid`;
    try {
      const pid = Number.parseInt(fs.readFileSync(pidFile, 'latin1'), 10);
      return fs.existsSync(`/proc/${pid}`) && !fs.existsSync(`${pidFile}.exitcode`);
    } catch {
      return false;
    }
  });
}

/** A container's start and its cleanup both change the application's directory. */
function idleMsOf(directories: string[]): number {
  const changes = directories.map((one) => fs.lstatSync(one, { throwIfNoEntry: false })?.mtimeMs ?? Date.now());
  return Date.now() - Math.max(...changes);
}

function namesIn(directory: string): string[] {
  try {
    return fs.readdirSync(directory);
  } catch {
    return [];
  }
}
