// What a node needs of this checkout, for the packages and the offline tarball alike.
import { existsSync, readFileSync } from 'node:fs';

export const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));
export const manifest = readJson('package.json');

const { packages } = readJson('package-lock.json');

/** The folders of the runtime dependencies. Those for other architectures are locked, but not installed. */
export const dependencies = Object.keys(packages).filter(
  (folder) => folder && !packages[folder].dev && existsSync(folder),
);

const outermost = dependencies.filter((folder) => folder.lastIndexOf('node_modules/') === 0);

export const contents = ['package.json', 'README.md', ...manifest.files, ...outermost];
