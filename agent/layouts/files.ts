/** Tasks that are one file, or a few, among other tasks' files: `{job}-{task}.log`, `slurm-{task}.*`. */
import type { Root } from '../model/config.js';
import type { Layout } from '../model/layout.js';
import { unrotated } from '../text/rotations.js';
import { commonRole, stagedFor } from './file-names.js';
import { environmentRequests, factsWith } from './job-requests.js';
import { Pattern } from './pattern.js';

export function filesLayout(root: Root, usualPattern = '{task}.log'): Layout {
  const pattern = new Pattern(root.pattern ?? usualPattern);

  /** The name by which a file matches: its own, or that of the log that it is a rotation or a staged copy of. */
  const matchingName = (parent: string, file: string): string | undefined => {
    const name = stagedFor(file) ?? file;
    if (pattern.classify(parent, name) === 'task') {
      return name;
    }
    const stem = unrotated(name);
    return stem !== name && pattern.classify(parent, stem) === 'task' ? stem : undefined;
  };

  return {
    root,
    shape: 'files',
    isByConvention: true,
    classify: (parent, name) => (matchingName(parent, name) === undefined ? pattern.classify(parent, name) : 'task'),
    taskOf: (parent, file) => pattern.filledFrom(matchingName(parent, file) ?? file),
    roleOf: (folder, name) => (stagedFor(name) ? 'staged' : (commonRole(root, folder, name, () => 'log') ?? 'other')),
    identify: (place) => pattern.identify(place),
    learn: (_measured, claims) => (claims.length > 0 ? factsWith({}, environmentRequests(claims)) : {}),
    canComeBack: () => true,
    // A shell's redirection makes no directories, so an emptied one stays.
    isActive: () => true,
  };
}
