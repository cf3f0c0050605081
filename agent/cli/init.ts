import fs from 'node:fs';
import path from 'node:path';
import { realPath } from '../config/conflicts.js';
import { CONFIG_NAME, loadConfig, parseConfig } from '../config/load.js';
import { UsageError } from '../config/usage-error.js';
import type { Config } from '../model/config.js';
import { draftConfig, type Sources } from './init-draft.js';
import { markRoots, needsMarker, rehearse } from './init-rehearsal.js';
import { print } from './output.js';

export async function init(
  given: string | undefined,
  options: Sources & { config?: string; yes?: boolean },
): Promise<void> {
  const file = path.resolve(options.config ?? process.env.TASKLOGS_CONFIG ?? CONFIG_NAME);
  const directory = given === undefined ? undefined : path.resolve(given);
  if (directory && fs.existsSync(directory) && !fs.statSync(directory).isDirectory()) {
    throw new UsageError(`${directory} is not a directory`);
  }
  const existing = directory === undefined ? undefined : configWithRoot(directory, options.config);
  if (!existing && fs.existsSync(file)) {
    const advice =
      directory === undefined
        ? 'pass --config with another name'
        : `add ${directory} to its "roots" and run this again, or pass --config with another name`;
    throw new UsageError(`${file} exists, and is never overwritten; ${advice}`);
  }
  const text = existing ? undefined : draftConfig(directory, file, options);
  const config = existing ?? parseConfig(text ?? '', file);
  const roots = existing
    ? config.roots.filter((root) => realPath(root.path) === realPath(directory ?? ''))
    : config.roots;

  const [root] = roots;
  const { layout = root?.layout, pattern = root?.pattern } = options;
  if (existing && (layout !== root?.layout || pattern !== root?.pattern)) {
    throw new UsageError(
      `${existing.file} has this root with another layout or pattern, and is never overwritten; edit it there`,
    );
  }
  for (const one of roots) {
    print(`Root: ${one.path} (${one.layout})`);
  }

  const losses = await rehearse({ ...config, roots });
  const isOnTrust = directory !== undefined || roots.some(needsMarker);
  if (losses > 0 && isOnTrust && !options.yes) {
    throw new UsageError('nothing was written. If all that may go, run this again with --yes');
  }
  markRoots(roots);
  if (text === undefined) {
    print(`Kept ${config.file}.`);
    return;
  }
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, text, { flag: 'wx' });
  print(`Wrote ${file}. Next: "tasklogs doctor", then "tasklogs sweep --dry-run".`);
}

/** The configuration in force, if this directory is one of its roots and only needs marking. */
function configWithRoot(directory: string, file: string | undefined): Config | undefined {
  try {
    const config = loadConfig(file);
    return config.roots.some((root) => realPath(root.path) === realPath(directory)) ? config : undefined;
  } catch (error) {
    if (fs.existsSync(file ?? process.env.TASKLOGS_CONFIG ?? CONFIG_NAME)) {
      throw error;
    }
    return undefined;
  }
}
