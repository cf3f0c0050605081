// Packs the build together with its dependencies, for nodes of this machine's architecture that have no registry.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import path from 'node:path';

const read = (file) => JSON.parse(readFileSync(file, 'utf8'));
const { name, version, files } = read('package.json');
const { packages } = read('package-lock.json');
const dependencies = Object.keys(packages).filter((folder) => folder && !packages[folder].dev && existsSync(folder));
const target = path.resolve(process.argv[2] ?? '.', `${name}-${version}-linux-${process.arch}.tgz`);
const outermost = dependencies.filter((folder) => folder.lastIndexOf('node_modules/') === 0);
const contents = ['package.json', 'README.md', ...files, ...outermost];
execFileSync('tar', ['-czf', target, '--owner=0', '--group=0', '--transform=s,^,package/,S', ...contents]);
console.log(target);
