//! The files of the stores import each other in no circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree};

type Name = Vec<String>;

/// Each module under this path, with the full name of all that it imports.
fn read_modules(path: &Path, module: Name, modules: &mut BTreeMap<Name, Vec<Name>>) {
    let file = match path.is_dir() {
        true => path.join("mod.rs"),
        false => path.with_extension("rs"),
    };
    let mut imports = Vec::new();
    for item in syn::parse_file(&fs::read_to_string(file).unwrap())
        .unwrap()
        .items
    {
        match item {
            Item::Use(item) => read_imports(&item.tree, module.clone(), &mut imports),
            Item::Mod(child) if child.content.is_none() => {
                let child = child.ident.to_string();
                read_modules(
                    &path.join(&child),
                    [&module[..], &[child]].concat(),
                    modules,
                );
            }
            _ => {}
        }
    }
    modules.insert(module, imports);
}

fn read_imports(tree: &UseTree, mut name: Name, imports: &mut Vec<Name>) {
    let mut follow = |word: &syn::Ident| match word.to_string().as_str() {
        "crate" => name.clear(),
        "super" => drop(name.pop()),
        "self" => {}
        word => name.push(word.into()),
    };
    match tree {
        UseTree::Path(path) => {
            follow(&path.ident);
            read_imports(&path.tree, name, imports);
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            follow(ident);
            imports.push(name);
        }
        UseTree::Glob(_) => imports.push(name),
        UseTree::Group(group) => {
            for tree in &group.items {
                read_imports(tree, name.clone(), imports);
            }
        }
    }
}

/// The module that defines it, behind any re-export. A library's item counts as the importer's own.
fn home_of(import: &Name, modules: &BTreeMap<Name, Vec<Name>>) -> Option<Name> {
    let length = (1..=import.len()).rfind(|length| modules.contains_key(&import[..*length]))?;
    let (module, rest) = import.split_at(length);
    let is_passed_on = |other: &&Name| other.last() == rest.first() && *other != import;
    match modules[module].iter().find(is_passed_on) {
        Some(original) => home_of(original, modules),
        None => Some(module.into()),
    }
}

#[test]
fn no_store_has_a_circle_of_imports() {
    let mut modules = BTreeMap::new();
    read_modules(Path::new("src/store"), vec!["store".into()], &mut modules);
    let mut needs: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (module, imports) in &modules {
        let homes = imports.iter().filter_map(|it| home_of(it, &modules));
        needs.insert(
            module.clone(),
            homes.filter(|home| home != module).collect(),
        );
    }
    assert!(needs.values().flatten().count() > 100);

    while let Some((lowest, _)) = needs.iter().find(|(_, needed)| needed.is_empty()) {
        let lowest = lowest.clone();
        needs.remove(&lowest);
        for needed in needs.values_mut() {
            needed.remove(&lowest);
        }
    }
    assert!(
        needs.is_empty(),
        "these are in a circle, or above one: {needs:?}"
    );
}
