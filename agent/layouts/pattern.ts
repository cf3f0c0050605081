/** An operator's description of where tasks are, such as `{user}/{job}/{task}` or `slurm-{task}.*`. */
import { isHidden } from './file-names.js';

type Fields = Partial<Record<string, string>>;

export class Pattern {
  private readonly levels: RegExp[];
  private readonly last: string;
  /** Tasks come a folder at a time. */
  private lastParent: { path: string; fields: Fields } = { path: '', fields: {} };

  constructor(text: string) {
    this.levels = text.split('/').map(matcherFor);
    this.last = text.slice(text.lastIndexOf('/') + 1);
  }

  classify(parent: string, name: string): 'task' | 'parent' | undefined {
    const depth = parent ? parent.split('/').length : 0;
    if (isHidden(name) || !this.levels[depth]?.test(name)) {
      return undefined;
    }
    return depth === this.levels.length - 1 ? 'task' : 'parent';
  }

  identify({ parent, name }: { parent: string; name: string }): { id: string; user?: string; job?: string } {
    if (parent !== this.lastParent.path) {
      const groups = parent.split('/').map((part, depth) => (parent ? this.levels[depth]?.exec(part)?.groups : {}));
      this.lastParent = { path: parent, fields: Object.assign({}, ...groups) as Fields };
    }
    const above = this.lastParent.fields;
    const own: Fields = this.levels.at(-1)?.exec(name)?.groups ?? {};
    return { id: own.task ?? above.task ?? name, user: own.user ?? above.user, job: own.job ?? above.job };
  }

  /** The last level with a name's fields in it, which is the same for all names with those fields. */
  filledFrom(name: string): string {
    if (!this.last.includes('*')) {
      return name;
    }
    const fields: Fields = this.levels.at(-1)?.exec(name)?.groups ?? {};
    return this.last.replace(/\{(\w+)\}/g, (_, field: string) => fields[field] ?? '');
  }
}

function matcherFor(level: string): RegExp {
  const source = level
    .replace(/[.+?^$()|[\]\\]/g, '\\$&')
    .replaceAll('*', '.*')
    .replace(/\{(\w+)\}/g, '(?<$1>.+?)');
  return new RegExp(`^${source}$`, 's');
}
