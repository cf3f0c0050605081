// Packs the build together with its dependencies, for nodes of this machine's architecture that have no registry.
import { execFileSync } from 'node:child_process';
import path from 'node:path';
import { contents, manifest } from './package/contents.mjs';

const target = path.resolve(process.argv[2] ?? '.', `${manifest.name}-${manifest.version}-linux-${process.arch}.tgz`);
execFileSync('tar', ['-czf', target, '--owner=0', '--group=0', '--transform=s,^,package/,S', ...contents]);
console.log(target);
